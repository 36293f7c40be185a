"""Searching for a way to the goal where descent finds none: round a wall, or by swinging to and fro.

It is a best-first search over moves of a few ticks each, in the manner of hybrid A*. Only the first state in each
cell is kept. A place that has been tried often counts as further off, so that the search soon leaves a dead end.
"""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.numerics.alarm import Alarm, is_late
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import at, larger, smaller, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.planning.course import Course, run_tick, trespass
from safe_rl_gym.planning.starts import rest_near
from safe_rl_gym.plant.model import Model, whole_turns
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_STATES
from safe_rl_gym.settings import MAX_PERFORMANCE_HORIZON

MOVE_TICKS, MAX_MOVES = 3, 32
ARRIVED = 0.04  # in scales
_NODES, _EXPANSIONS, _TABLE = 2**16, 6000, 2**18
_PLACES = 2**13
_GREED = 1.5  # above 1, a search is quicker, and its route up to so much longer
# In moves, times the square of how often a place was gone on from: beyond some times, and for a desperate search.
_CROWDING, _ROOM, _DESPERATE = 0.4, 12, 4.0
_PLACE_CELLS, _PLACE_SCALES = 3.0, 0.08  # a place is at least so wide
_FINEST = 8
_LAST_TICKS = 8  # after a route, in which to settle


class Moves(Record):
    count: int
    steered: int  # see `FarOutlook` for these
    pace: float  # in scales, of the distance to the goal
    moves: Annotated[Array, MAX_ACTIONS, MAX_MOVES // LANES, LANES]
    cells: Annotated[Array, MAX_STATES]  # one over each size
    aimed: Annotated[Array, MAX_STATES]  # one over the scale of each state that has a goal, and otherwise 0
    places: Annotated[Indices, MAX_STATES]  # whether a state is one that tells places apart


class Tree(Record):
    nodes: int
    waiting: int
    nearest: int  # to the goal, of all nodes
    distance: float
    desperate: int  # set it first. Such a search leaves a dead end sooner, and finds a longer route
    fineness: float  # into how many parts each cell is cut, along each state
    states: Annotated[Array, _NODES * MAX_STATES]
    parents: Annotated[Indices, _NODES]
    moves: Annotated[Indices, _NODES]
    ticks: Annotated[Indices, _NODES]
    allowed: Annotated[Array, _NODES]  # the trespass that a start too near a limit is forgiven
    priorities: Annotated[Array, _NODES]
    places: Annotated[Indices, _NODES]
    crowded: Annotated[Indices, _NODES]  # its place's count, as its priority has it
    heap: Annotated[Indices, _NODES]
    taken: Annotated[Indices, _TABLE]  # by a hash of the cell
    crowds: Annotated[Indices, _PLACES]
    trespasses: Annotated[Array, 2, LANES]  # a move's worst, and its last
    state: Annotated[Array, MAX_STATES]


@native
def distance_to(model: Model, moves: Moves, state: Array, target: Array) -> float:
    square = 0.0
    for i in range(model.n):
        offset = state[i] - target[i]
        square += ((offset - whole_turns(model, i, offset)) * moves.aimed[i]) ** 2
    return math.sqrt(square)


@native
def find_route(
    model: Model,
    law: Law,
    moves: Moves,
    state: Array,
    target: Array,
    course: Course,
    alarm: Alarm,
    tree: Tree,
) -> float:
    """Returns how near to the target it came. The flow's point has the coefficients."""
    _plant(model.n, state, 1.0, tree)
    for _ in range(_EXPANSIONS):
        # Slow moves may all have ended in cells that were taken.
        if not tree.waiting and tree.fineness < _FINEST and tree.distance >= ARRIVED:
            _plant(model.n, state, 2 * tree.fineness, tree)
        if is_late(alarm) or not tree.waiting or tree.distance < ARRIVED or tree.nodes > _NODES - MAX_MOVES:
            break
        node = _next_node(tree)
        for batch in range(moves.count // LANES):
            _run_moves(model, law, moves, course, tree, node, batch, -1)
            if not node and not batch:
                tree.allowed[0] = _least_trespass(tree)
            for lane in range(LANES):
                if tree.trespasses[0, lane] <= tree.allowed[node]:
                    _add(model, moves, target, course, tree, node, batch * LANES + lane)
    return tree.distance


@native
def follow_route(
    model: Model, law: Law, moves: Moves, target: Array, least_ticks: int, course: Course, tree: Tree
) -> None:
    """Make the way to the nearest node the guess. The plant is taken to rest where that ends."""
    n, node = model.n, tree.nearest
    end = tree.ticks[node]
    while node:
        move, node = tree.moves[node], tree.parents[node]
        _run_moves(model, law, moves, course, tree, node, move // LANES, move % LANES)
    course.ticks = max(end + _LAST_TICKS, least_ticks)
    for i in range(n + model.m):
        rest = target[i]
        if i < n and (moves.places[i] or model.roaming[i]):
            rest = course.guess[end - 1, i]
        for t in range(end, course.ticks):
            course.guess[t, i] = rest


@native
def _plant(n: int, state: Array, fineness: float, tree: Tree) -> None:
    for slot in range(_TABLE):
        tree.taken[slot] = tree.crowds[slot % _PLACES] = 0
    for i in range(n):
        tree.states[i] = state[i]
    tree.nodes, tree.waiting, tree.nearest, tree.distance, tree.fineness = 1, 1, 0, math.inf, fineness
    tree.places[0] = tree.crowded[0] = 0
    tree.heap[0], tree.ticks[0], tree.allowed[0] = 0, 0, math.inf


@native
def _run_moves(
    model: Model, law: Law, moves: Moves, course: Course, tree: Tree, node: int, batch: int, kept: int
) -> None:
    """One batch of moves from a node. The lane that is `kept`, if any, is written into the guess."""
    n, point, worst = model.n, course.flow.point, spread(-1)
    for i in range(n):
        tree.state[i] = tree.states[node * n + i]
        point[i] = spread(tree.state[i])
    for t in range(tree.ticks[node], tree.ticks[node] + MOVE_TICKS):
        for j in range(model.m):
            wanted = at(moves.moves, j, batch)
            if moves.steered:
                wanted += rest_near(model, law, tree.state, j)
                for i in range(n):
                    wanted += law.gain[j, i] * at(point, i)
            point[n + j] = smaller(larger(wanted, model.low[n + j]), model.high[n + j])
        run_tick(model, course, t)
        beyond, inside = trespass(model, course, t)
        tree.trespasses[1] = larger(beyond, inside)
        worst = larger(worst, at(tree.trespasses, 1))
        for i in range(n + model.m if kept >= 0 else 0):
            course.guess[t, i] = point[i, kept]
    tree.trespasses[0] = worst


@native
def _least_trespass(tree: Tree) -> float:
    least = math.inf
    for lane in range(LANES):
        least = min(least, tree.trespasses[0, lane])
    return 1.5 * max(least, 0.0)


@native
def _add(
    model: Model, moves: Moves, target: Array, course: Course, tree: Tree, parent: int, move: int
) -> None:
    n, node, lane, cell, place = model.n, tree.nodes, move % LANES, 0, 0
    state = tree.states[node * n : (node + 1) * n]
    for i in range(n):
        state[i] = course.flow.point[i, lane]
        position = (state[i] - whole_turns(model, i, state[i])) * moves.cells[i]
        if not abs(position) < 1e15:
            return
        cell = _mixed(cell, math.floor(position * tree.fineness + 0.5))
        width = max(_PLACE_CELLS, _PLACE_SCALES * model.scale[i] * moves.cells[i])
        place = _mixed(place, math.floor(position / width) if moves.aimed[i] else 0)
    ticks = tree.ticks[parent] + MOVE_TICKS
    distance = distance_to(model, moves, state, target)
    if (tree.taken[cell % _TABLE] and distance >= ARRIVED) or ticks > MAX_PERFORMANCE_HORIZON - _LAST_TICKS:
        return
    tree.taken[cell % _TABLE] = 1
    tree.places[node], tree.crowded[node] = place % _PLACES, 0
    tree.parents[node], tree.moves[node], tree.ticks[node] = parent, move, ticks
    tree.allowed[node] = min(tree.allowed[parent], max(tree.trespasses[1, lane], 0.0))
    tree.priorities[node] = ticks / MOVE_TICKS + _GREED * distance / moves.pace
    tree.nodes += 1
    if distance < tree.distance:
        tree.nearest, tree.distance = node, distance
    _push(tree, node)


@native
def _next_node(tree: Tree) -> int:
    """The best one. A node whose place has been gone on from since it joined the heap joins it anew."""
    while True:
        node = _pop(tree)
        count = tree.crowds[tree.places[node]]
        if count == tree.crowded[node]:
            tree.crowds[tree.places[node]] += 1
            return node
        tree.priorities[node] += _crowding(tree, count) - _crowding(tree, tree.crowded[node])
        tree.crowded[node] = count
        _push(tree, node)


@native
def _crowding(tree: Tree, count: int) -> float:
    return _DESPERATE * count**2 if tree.desperate else _CROWDING * max(count - _ROOM, 0) ** 2


@native
def _mixed(code: int, number: int) -> int:
    return (code * 1_000_003 + number * 7919 + 12_345) % 2_147_483_647


@native
def _push(tree: Tree, node: int) -> None:
    slot = tree.waiting
    tree.waiting += 1
    while slot and tree.priorities[tree.heap[(slot - 1) // 2]] > tree.priorities[node]:
        tree.heap[slot] = tree.heap[(slot - 1) // 2]
        slot = (slot - 1) // 2
    tree.heap[slot] = node


@native
def _pop(tree: Tree) -> int:
    heap, priorities, slot = tree.heap, tree.priorities, 0
    tree.waiting -= 1
    best, last = heap[0], heap[tree.waiting]
    while 2 * slot + 1 < tree.waiting:
        child = 2 * slot + 1
        if child + 1 < tree.waiting and priorities[heap[child + 1]] < priorities[heap[child]]:
            child += 1
        if priorities[heap[child]] >= priorities[last]:
            break
        heap[slot], slot = heap[child], child
    heap[slot] = last
    return best
