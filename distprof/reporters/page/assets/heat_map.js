// Ranks by steps, coloured by one measure.

const SHADES = 9;
const MEASURE_LABELS = { busy: "time outside communication", length: "step length" };
const MOST_ROW_LABELS = 16;
const LABEL_HEIGHT = 13;

// Noise must stay pale, and one spike must not wash out the rest. So the colours span at least a
// quarter of a usual step, and more than a whole one only if many cells need it.
function heatScale(grid, measure) {
  const isSteady = (time, column) => time !== null && !grid.columns[column].isWarmUp;
  const steadyOf = ({ cells }) => cells.flatMap((row) => row.filter(isSteady));
  const times = steadyOf(measure);
  const usualStep = quantile(steadyOf(grid.measures.length), 0.5);
  const [low, most] = [quantile(times, 0.05), quantile(times, 1)];
  const widest = Math.max(usualStep, quantile(times, 0.9) - low);
  const span = clamp(most - low, Math.max(usualStep / 4, 1), Math.max(widest, 1));
  const shadeOf = (time) => clamp(Math.floor(((time - low) / span) * SHADES), 0, SHADES - 1);
  return { low, high: low + span, most, shadeOf };
}

function heatMapSection(grid) {
  const rowCount = grid.measures.busy.cells.length;
  const isBinned = grid.ranksPerRow > 1 || grid.stepsPerColumn > 1;
  const rowHeight = clamp(Math.floor(384 / rowCount), 6, 36);
  const chart = element("div.heat-map");
  const legend = element("div.legend");
  const note = element("p.note");
  const places = new WeakMap();
  let [key, finding, marks] = ["busy", null, []];

  const label = () => MEASURE_LABELS[key] ?? key;
  const namesIn = (row) => grid.ranks.slice(row * grid.ranksPerRow, (row + 1) * grid.ranksPerRow);

  function rowName(first, last = first) {
    const names = grid.ranks.slice(first * grid.ranksPerRow, (last + 1) * grid.ranksPerRow);
    return names.length > 1 ? `${names[0]}–${names.at(-1).replace(/^rank /, "")}` : names[0];
  }

  // Marked rows come first. Those too close for a label each share one.
  function rowLabels(marked) {
    const [labels, apart] = [new Map(), Math.ceil(LABEL_HEIGHT / rowHeight)];
    const hasRoom = (row) => [...labels.keys()].every((other) => Math.abs(other - row) >= apart);
    for (const row of marked) {
      if (!hasRoom(row)) continue;
      const near = marked.filter((other) => other >= row && other < row + apart);
      const isRun = near.at(-1) - row < near.length;
      const listed = near.map((each) => rowName(each)).join(", ").replaceAll(", rank ", ", ");
      labels.set(row, element("b", isRun ? rowName(row, near.at(-1)) : listed));
    }
    for (let row = 0; row < rowCount; row += Math.ceil(rowCount / MOST_ROW_LABELS)) {
      if (hasRoom(row)) labels.set(row, rowName(row));
    }
    return labels;
  }

  function worstOf(row, column) {
    const { worstRanks, worstSteps } = grid.measures[key];
    const step = grid.columns[column].first + (worstSteps?.[row][column] ?? 0);
    return `${namesIn(row)[worstRanks?.[row][column] ?? 0]}, step ${step}`;
  }

  function rankWithLongestMean(row) {
    const first = row * grid.ranksPerRow;
    const means = grid.measures[key].rankMeans.slice(first, first + grid.ranksPerRow);
    return first + means.indexOf(means.reduce((most, mean) => (mean > (most ?? -1) ? mean : most)));
  }

  function describe(mark) {
    const [row, column] = places.get(mark);
    const isMean = column === grid.columns.length;
    const rank = rankWithLongestMean(row);
    const timeOf = (name) =>
      isMean ? grid.measures[name].rankMeans[rank] : grid.measures[name].cells[row][column];
    const title = isMean
      ? `${grid.ranks[rank]}, mean of steady steps`
      : `${rowName(row)}, ${stepsName(grid.columns[column])}`;
    const heading = element("b", title, grid.columns[column]?.isWarmUp ? " (warm-up)" : "");
    if (timeOf(key) === null) return [heading, element("p", "Not recorded")];
    const totals = Object.entries(MEASURE_LABELS).map(([name, text]) => [
      text,
      formatMicroseconds(timeOf(name)),
    ]);
    const isOfSeveral = isBinned && !isMean;
    return [
      heading,
      isOfSeveral ? element("p", `Longest ${label()}: ${worstOf(row, column)}`) : null,
      figures([...totals, ...partFigures(grid, grid.parts.map(timeOf))]),
      isOfSeveral ? element("p.note", "Each figure is the longest in this cell.") : null,
    ];
  }

  function markOf(time, row, column, scale) {
    const isWarmUp = grid.columns[column]?.isWarmUp;
    const shade = time === null ? "missing" : isWarmUp ? "unscaled" : `heat-${scale.shadeOf(time)}`;
    const mark = element(`div.mark.${shade}`);
    const isNarrow = grid.columns.length > 40 && column < grid.columns.length;
    if (time !== null && rowCount <= MOST_ROW_LABELS && !isNarrow) {
      mark.append(element("span", formatMicroseconds(time)));
    }
    places.set(mark, [row, column]);
    return mark;
  }

  function explanation(scale) {
    const isLongest = (time, column) => time === scale.most && !grid.columns[column].isWarmUp;
    const { cells } = grid.measures[key];
    const row = cells.findIndex((times) => times.some(isLongest));
    const worst = row < 0 ? "" : worstOf(row, cells[row].findIndex(isLongest));
    const sides = [[grid.ranksPerRow, "rank"], [grid.stepsPerColumn, "step"]];
    const binned = sides.filter(([count]) => count > 1).map((side) => counted(...side)).join(" by ");
    return [
      key === "busy" && grid.ranks.length > 1 && "The others wait for the rank that works longest.",
      isBinned && `A cell is the worst of ${binned}.`,
      scale.most > 0 && `The longest is ${formatMicroseconds(scale.most)}, at ${worst}.`,
    ];
  }

  function draw() {
    const measure = grid.measures[key];
    const scale = heatScale(grid, measure);
    marks = measure.cells.map((times, row) =>
      [...times, measure.rankMeans[rankWithLongestMean(row)]].map((time, column) =>
        markOf(time, row, column, scale),
      ),
    );
    const rows = marks.map((own) => stepRow(grid, "", own.slice(0, -1), own.at(-1)));
    chart.replaceChildren(...rows, stepAxis(grid, "mean"));
    const shades = Array.from({ length: SHADES }, (_, shade) => element(`i.heat-${shade}`));
    const high = formatMicroseconds(scale.high) + (scale.most > scale.high ? " or more" : "");
    legend.replaceChildren(
      element("span.key", formatMicroseconds(scale.low), element("span.ramp", shades), high),
      grid.columns[0].isWarmUp ? swatched("unscaled", "warm-up") : "",
    );
    note.textContent = explanation(scale).filter(Boolean).join(" ");
    drawHighlight();
  }

  function drawHighlight() {
    const [rows, columns] = [new Set(finding?.rows), new Set(finding?.columns)];
    chart.classList.toggle("has-highlight", finding !== null);
    const labels = rowLabels([...rows]);
    chart.querySelectorAll(".step-row:not(.axis) .row-label").forEach((label, row) => {
      label.replaceChildren(labels.get(row) ?? "");
    });
    marks.forEach((own, row) =>
      own.forEach((mark, column) => {
        mark.classList.toggle("in-steps", columns.has(column));
        mark.classList.toggle("blamed", columns.has(column) && rows.has(row));
      }),
    );
  }

  const cursor = explorable(chart, "Heat map of ranks by steps", {
    describe,
    first: () => marks[0][0],
    beside: (mark, right, down) => marks[places.get(mark)[0] + down]?.[places.get(mark)[1] + right],
  });
  chart.style.setProperty("--row-height", `${rowHeight}px`);
  chart.classList.toggle("is-coarse", grid.columns.length <= 60 && rowCount <= 32);
  const measures = Object.keys(grid.measures).map((name) => [name, MEASURE_LABELS[name] ?? name]);
  const select = choice(measures, (name) => {
    key = name;
    draw();
  });
  draw();
  const controls = [element("label", "Colour by", select)];
  const root = section("Ranks by step", controls, chart, element("div.foot", note, legend));
  const evidenceOf = (steps) => ({
    root,
    show() {
      finding = steps;
      drawHighlight();
      cursor.startAt(chart.querySelector(".blamed"));
      return chart;
    },
    hide() {
      finding = null;
      drawHighlight();
    },
  });
  return { root, evidenceOf };
}
