import runpy

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from safe_rl_gym import FileFormatError
from safe_rl_gym.cli import main
from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.limits import MAX_LOG_BYTES
from safe_rl_gym.experiments.log_columns import Columns, read_steps
from tests.identification.logged import model_misses, record, spring

PLAIN = "time,x,v,action\n0.0,1.5,-2,0.25\n0.1,2.5,-3,0.5\n0.2,3.5,-4,0.75\n0.0,9.5,1e-3,1\n0.1,8.5,7,1\n"
NEXT_STATES = [[2.5, -3], [3.5, -4], [np.nan] * 2, [8.5, 7], [np.nan] * 2]
ODD_NAME = "v $\\frac{$ \"\"\" ''' {0}\nraise SystemExit"


def read(tmp_path, text, **columns):
    (tmp_path / "log.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_steps(tmp_path / "log.csv", Columns(**columns))


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", ", ").upper(),
        "# " + PLAIN.replace(",", " "),
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "Rig 2, run of Monday\nRate,10\n\n" + PLAIN,
        PLAIN.replace("\n", "\n\n,,,\n"),
        PLAIN.replace("action\n", "action\ns,m,m/s,N\n"),
        PLAIN.replace("time,x", "Time (s),x [m]"),
        PLAIN.replace("\n0.0,9.5", "\ntime,x,v,action\n0.0,9.5"),
        PLAIN.replace("action\n", "action,remark\n").replace("0.25\n", "0.25,fine\n"),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, text):
    steps = read(tmp_path, text)
    assert steps.dt == 0.1 and steps.actions.ravel().tolist() == [0.25, 0.5, 0.75, 1, 1]
    assert steps.states.tolist() == [[1.5, -2], [2.5, -3], [3.5, -4], [9.5, 0.001], [8.5, 7]]
    np.testing.assert_array_equal(steps.next_states, NEXT_STATES)


@pytest.mark.parametrize(
    ("text", "following"),
    [
        ("episode,x,u\na,1,0\na,2,0\nb,3,0\nb,4,0\n", [2, np.nan, 4, np.nan]),
        ("x,u,done\n1,0,False\n2,0,True\n3,0,False\n4,0,False\n", [2, np.nan, 4, np.nan]),
        ("step,x,u\n0,1,0\n1,2,0\n0,3,0\n1,4,0\n", [2, np.nan, 4, np.nan]),
        ("x,u,next_x\n1,0,5\n2,0,6\n", [5, 6]),
        ("x,u\n1,0\nn/a,0\n3,0\n4,0\n", [np.nan, 3, 4, np.nan]),
    ],
)
def test_no_step_spans_a_reset_or_a_gap(tmp_path, text, following):
    np.testing.assert_array_equal(read(tmp_path, text, dt=1).next_states.ravel(), following)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (PLAIN.partition("\n")[2], "Add a header"),
        (PLAIN.replace("2.5", "2.5 m"), "line 3: '2.5 m' in the column 'x' is not a number"),
        (PLAIN.replace(".", ","), "semicolons"),
        (PLAIN.replace(",", ";").replace("2.5", "2,5"), "line 3: '2,5'.* has a comma, but line 2"),
        ("time;x;u\n0;1,500;1\n1;2,250;2\n", "line 2: '1,500'.*--decimal"),
        (PLAIN.replace("action", "force"), "--action, from 'time', 'x', 'v', 'force'"),
        (PLAIN.replace(",v,", ",x,"), "two columns are called 'x'"),
        (PLAIN.replace("time", "time (ms)"), "not in seconds"),
        ("time,x,u\n3,1,0\n2,2,0\n1,3,0\n", "does not rise"),
        ("x,u\n1,0\n2,0\n", "--dt"),
    ],
)
def test_a_doubtful_log_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.truncate(MAX_LOG_BYTES + 1)
    with pytest.raises(InputError, match="limit of 50,000,000 bytes"):
        read_steps(tmp_path / "log.csv", Columns())


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    states, actions, _ = record(spring, steps=800)
    quoted = ODD_NAME.replace('"', '""')
    table = np.column_stack([np.arange(800) % 100 * 0.05, states, actions])
    np.savetxt("rig.csv", table, delimiter=",", header=f'time,x,"{quoted}",force', comments="")
    return lambda line: CliRunner().invoke(main, line.split())


@pytest.mark.filterwarnings("ignore:The environment is the fitted model")
def test_the_task_holds_the_plant_and_says_what_it_is(run, tmp_path):
    result = run("fit rig.csv --action FORCE --limit x -1 1 --goal x 0.3")
    assert result.exit_code == 0 and "not your plant" in result.output, result.output
    assert np.array(Image.open("rig_task.png").convert("L")).std() > 10
    task = runpy.run_path("rig_task.py")
    problem = task["make_problem"]()
    assert problem.declared.state_names == ("x", ODD_NAME) and problem.dt == 0.05
    assert (model_misses(problem, spring, np.array([[0.2, -0.3, 0.5]])) < 1e-6).all()
    with pytest.warns(UserWarning, match="fitted model, not the plant"):
        task["make_env"]()
    checked = run("check rig_task.py").output
    assert all(part in checked for part in ["rig_task-fitted-model", "The plant can move", "not the plant"])

    np.savez("rig_task.npz", states=np.zeros((3, 2)))
    with pytest.raises(FileFormatError, match="does not hold the steps"):
        runpy.run_path("rig_task.py")["make_problem"]()


@pytest.mark.parametrize("name", ["rig_task.py", "rig_task.npz", "rig_task.png"])
def test_no_file_is_replaced_unasked(run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    result = run("fit rig.csv --action force")
    assert result.exit_code == 2 and "--overwrite" in result.output
    assert (tmp_path / name).read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


def test_overwriting_spares_the_log_and_a_failure_spares_the_task(run, tmp_path):
    (tmp_path / "old.py").write_text("mine")
    assert "usable steps" in run("fit rig.csv --action force --limit x 5 6 --out old.py --overwrite").output
    assert (tmp_path / "old.py").read_text() == "mine"
    assert run("fit rig.csv --action force --out old.py --overwrite").exit_code == 0
    assert "make_problem" in (tmp_path / "old.py").read_text()
    (tmp_path / "rig.csv").rename("rig.py")
    assert "the log itself" in run("fit rig.py --action force --out rig.py --overwrite").output
