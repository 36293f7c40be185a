function compare(a, b, direction) {
  if (a.classList.contains("name")) {
    return direction * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
  }
  const [x, y] = [a.dataset.value, b.dataset.value];
  // A cell with nothing to measure goes last, whichever way the column is sorted.
  if (x === undefined || y === undefined) return (x === undefined) - (y === undefined);
  return direction * (x - y);
}

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const ascending = heading.ariaSort !== "ascending";
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.ariaSort = ascending ? "ascending" : "descending";
    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex];
    body.append(...[...body.rows].sort((a, b) => compare(cell(a), cell(b), ascending ? 1 : -1)));
  });
}
