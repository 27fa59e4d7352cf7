// What steps are made of, by step and by rank.

const MOST_RANK_BARS = 10;
const TALLEST_IN_USUAL_STEPS = 6;

// Communication comes last, so that the work before it can be compared between bars.
function stackOrder(grid) {
  return [...grid.parts.filter((part) => part !== "communication"), "communication"];
}

function stack(grid, times) {
  const total = sum(times);
  const segments = stackOrder(grid).map((part) => {
    const segment = element(`i.${part}`);
    segment.style.flexBasis = percent(total ? times[grid.parts.indexOf(part)] / total : 0);
    return segment;
  });
  return element("div.stack", segments);
}

function describeStack(grid, title, times) {
  if (times.includes(null)) return [element("b", title), element("p", "Not recorded")];
  const length = ["step length", formatMicroseconds(sum(times))];
  return [element("b", title), figures([length, ...partFigures(grid, times)])];
}

// The bars of a chart are in one line, whichever way it runs.
function explorableBars(chart, label, descriptions) {
  const bars = () => [...chart.querySelectorAll(".mark")];
  explorable(chart, label, {
    describe: (mark) => descriptions.get(mark)(),
    first: () => bars()[0],
    beside: (mark, right, down) => bars()[bars().indexOf(mark) + right + down],
  });
}

// To a figure that halves neatly, for an axis.
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((factor) => factor * power >= value);
}

// A rare spike must not flatten the other steps.
function tallestDrawn(lengths) {
  const limit = Math.max(TALLEST_IN_USUAL_STEPS * quantile(lengths, 0.5), quantile(lengths, 0.9));
  return Math.min(quantile(lengths, 1), limit);
}

function stepBars(grid) {
  const chart = element("div.step-bars");
  const note = element("p.note");
  const descriptions = new WeakMap();

  function draw(row) {
    const times = grid.columns.map((column, index) =>
      row < 0 ? column.parts : cellParts(grid, row, index),
    );
    const lengths = times.filter((_, index) => !grid.columns[index].isWarmUp).map(sum);
    const top = roundedUp(tallestDrawn(lengths.filter(Boolean)) || 1);
    const bars = grid.columns.map((column, index) => {
      const [bar, length] = [stack(grid, times[index]), sum(times[index])];
      bar.style.height = percent(Math.min(length / top, 1));
      const mark = element(length > top ? "div.mark.too-tall" : "div.mark", bar);
      const among = column.first < column.last ? `, the slowest of ${stepsName(column)}` : "";
      const title = `step ${column.slowest}${column.isWarmUp ? " (warm-up)" : among}`;
      descriptions.set(mark, () => describeStack(grid, title, times[index]));
      return mark;
    });
    const scale = [top, top / 2, 0].map((time) => element("span", formatMicroseconds(time)));
    chart.replaceChildren(stepRow(grid, scale, bars, ""), stepAxis(grid, ""));
    note.textContent = [
      grid.stepsPerColumn > 1 && `A bar is the slowest of ${counted(grid.stepsPerColumn, "step")}.`,
      chart.querySelector(".too-tall") && "▲ marks a longer step, which is shrunk to fit.",
    ]
      .filter(Boolean)
      .join(" ");
  }

  explorableBars(chart, "Parts of each step", descriptions);
  draw(-1);
  return { chart, note, draw };
}

function rankBars(grid) {
  const busy = grid.measures.busy.rankMeans;
  const ranks = [...grid.ranks.keys()].filter((rank) => busy[rank] !== null);
  const isCut = ranks.length > MOST_RANK_BARS;
  const shown = isCut ? [...ranks].sort((a, b) => busy[b] - busy[a]).slice(0, MOST_RANK_BARS) : ranks;
  const rows = shown.map((rank) => [grid.ranks[rank], rankParts(grid, rank)]);
  if (isCut) {
    const meanOf = (part) => sum(grid.measures[part].rankMeans) / ranks.length;
    rows.push(["all ranks", grid.parts.map(meanOf)]);
  }
  const longest = Math.max(1, ...rows.map(([, times]) => sum(times)));
  const descriptions = new WeakMap();
  const bars = rows.map(([name, times]) => {
    const bar = stack(grid, times);
    bar.style.width = percent(sum(times) / longest);
    stackOrder(grid).forEach((part, index) => {
      const time = formatMicroseconds(times[grid.parts.indexOf(part)]);
      bar.children[index].append(element("span", time));
    });
    const mark = element(
      "div.step-row.mark",
      element("div.row-label", name),
      element("div.steady", bar),
      element("div.margin", formatMicroseconds(sum(times))),
    );
    descriptions.set(mark, () => describeStack(grid, `${name}, mean of steady steps`, times));
    return mark;
  });
  const chart = element("div.rank-bars", bars);
  explorableBars(chart, "Parts of each rank's mean step", descriptions);
  const which = `the ${MOST_RANK_BARS} that work longest, of ${formatCount(ranks.length)}`;
  return [element("h3", `The mean steady step, by rank${isCut ? `: ${which}` : ""}`), chart];
}

function breakdownSection(grid, aboutParts) {
  const steps = stepBars(grid);
  // The parts of a binned cell come from different steps, so they do not add up to one.
  const hasOwnSteps = grid.ranks.length > 1 && grid.ranksPerRow === 1 && grid.stepsPerColumn === 1;
  const options = [[-1, "the mean of all ranks"], ...grid.ranks.entries()];
  const select = choice(options, (row) => steps.draw(Number(row)));
  const legend = element("div.legend", stackOrder(grid).map((part) => swatched(part, part)));
  return section(
    "Step breakdown",
    hasOwnSteps ? [element("label", "Steps of", select)] : [],
    element("p.note", aboutParts),
    steps.chart,
    element("div.foot", steps.note, legend),
    rankBars(grid),
  );
}
