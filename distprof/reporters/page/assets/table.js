// A table that sorts by any column. A row's name may open, to show more of it.

const FIRST_ROWS = 10;
const MOST_FIGURES_IN_LINE = 5; // On a phone.
const NAME_ORDER = new Intl.Collator("en", { numeric: true });

function tableSection({ title, note, columns, rows, details, rowsInAll, footer, ...order }) {
  let [sorted, isDescending, isWhole, marked] = [order.sortColumn, order.isDescending, false, -1];
  const body = element("tbody");
  const isText = (index) => columns[index].unit === "text";
  const nameColumn = columns.findLastIndex((_, index) => isText(index));
  const openables = new Map(); // By row. One that is open stays so through a sort.

  const headers = columns.map(({ label, unit }, index) => {
    const sort = () => {
      isDescending = index === sorted ? !isDescending : !["text", "index", "moment"].includes(unit);
      sorted = index;
      draw();
    };
    return withAttributes(cellAt("th", index, button(label, sort)), { scope: "col" });
  });
  const more = button("", () => {
    const top = scrollY;
    isWhole = !isWhole;
    draw();
    if (!isWhole) return more.scrollIntoView({ block: "nearest" });
    // The reader goes on from where the list had stopped.
    scrollTo(scrollX, top);
    focusable(body.rows[FIRST_ROWS]).focus({ preventScroll: true });
  });

  function focusable(line) {
    return withAttributes(line, { tabindex: -1 });
  }

  // Unknown values come last either way.
  function compare({ [sorted]: a }, { [sorted]: b }) {
    if (a === null || b === null) return (a === null) - (b === null);
    return (isText(sorted) ? NAME_ORDER.compare(a, b) : a - b) * (isDescending ? -1 : 1);
  }

  function cellAt(tag, index, child) {
    return element(tag + (isText(index) ? ".text" : "") + (index === nameColumn ? ".name" : ""), child);
  }

  function openable(name, row) {
    const lines = details[row].map((line) => element("p", element("code", line)));
    if (!openables.has(row)) openables.set(row, element("details", element("summary", name), lines));
    return openables.get(row);
  }

  function cellOf(value, index, largest, row) {
    const { label, unit } = columns[index];
    const shown = isText(index) ? element("code", formatAs(unit, value)) : formatAs(unit, value);
    const hasMore = index === nameColumn && details[row]?.length;
    const cell = cellAt("td", index, hasMore ? openable(shown, row) : shown);
    if (index === sorted && largest > 0 && !["text", "index", "moment"].includes(unit)) {
      cell.classList.add("has-bar");
      cell.style.setProperty("--share", percent(value / largest));
    }
    return withAttributes(cell, { "data-label": label });
  }

  function draw() {
    const ordered = [...rows.keys()].sort((a, b) => compare(rows[a], rows[b]));
    const shown = ordered.filter((row, place) => isWhole || place < FIRST_ROWS || row === marked);
    const largest = Math.max(...rows.map((row) => row[sorted]));
    const cellsOf = (row) => rows[row].map((value, index) => cellOf(value, index, largest, row));
    body.replaceChildren(...shown.map((row) => element(row === marked ? "tr.marked" : "tr", cellsOf(row))));
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[sorted].setAttribute("aria-sort", isDescending ? "descending" : "ascending");
    more.textContent = `Show ${isWhole ? FIRST_ROWS : formatCount(rows.length)} rows`;
  }

  function mark(row) {
    marked = row;
    draw();
    if (openables.has(row)) openables.get(row).open = true;
  }

  draw();
  const cut = `Of ${formatCount(rowsInAll)} rows, those that lead a column are here.`;
  const foot = footer && element("tfoot", element("tr", footer.map((value, i) => cellOf(value, i, 0))));
  const table = element("table", element("thead", element("tr", headers)), body, foot);
  table.classList.toggle("is-wide", columns.length - 1 > MOST_FIGURES_IN_LINE);
  table.style.setProperty("--figures", columns.length - 1);
  const root = section(
    title,
    [],
    element("p.note", note),
    element("div.table", table),
    rows.length > FIRST_ROWS
      ? element("div.foot", more, rowsInAll > rows.length ? element("p.note", cut) : null)
      : null,
  );
  const evidenceOf = (row) => ({
    root,
    show() {
      mark(row);
      return focusable(body.querySelector(".marked"));
    },
    hide: () => mark(-1),
  });
  return { root, evidenceOf };
}
