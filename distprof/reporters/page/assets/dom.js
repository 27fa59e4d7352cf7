// Elements, controls and the tooltip. Strings only ever become text nodes, never markup.

// `kind` is a tag with its classes, as in "div.row.warm-up". Children that are null are left out.
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.flat().filter((child) => child !== null));
  return made;
}

function withAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
  return target;
}

function section(title, controls, ...children) {
  const head = element("div.head", element("h2", title), element("div.controls", controls));
  const made = element("section", head, ...children);
  made.id = title.toLowerCase().replace(/\W+/g, "-");
  return made;
}

function button(label, onClick) {
  const made = element("button", label);
  made.addEventListener("click", onClick);
  return made;
}

// `options` are pairs of a value and a label.
function choice(options, onChange) {
  const select = element("select", options.map(([value, label]) => new Option(label, value)));
  select.addEventListener("change", () => onChange(select.value));
  return select;
}

function swatched(colourClass, label) {
  return element("span.key", element(`i.swatch.${colourClass}`), label);
}

function percent(share) {
  return `${100 * share}%`;
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

// Pairs of a label and a figure.
function figures(pairs) {
  return element("dl", pairs.flatMap(([label, text]) => [element("dt", label), element("dd", text)]));
}

const tooltip = withAttributes(element("div.tooltip"), { role: "status", hidden: "" });

function showTooltip(children, x, top, bottom) {
  tooltip.replaceChildren(element("div", children));
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const [width, height] = [tooltip.offsetWidth, tooltip.offsetHeight];
  const y = bottom + 12 + height < clientHeight ? bottom + 12 : top - 12 - height;
  tooltip.style.left = `${clamp(x + 12, 4, clientWidth - width - 4) + scrollX}px`;
  tooltip.style.top = `${Math.max(y, 4) + scrollY}px`;
}

function hideTooltip() {
  tooltip.hidden = true;
}

addEventListener("resize", hideTooltip); // Its mark has moved.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// Gives a chart's marks tooltips, by pointer and by keyboard. The chart is one stop for Tab, and
// arrows move within it. `marks` has first(), describe(mark) and beside(mark, right, down).
function explorable(chart, label, marks) {
  withAttributes(chart, { tabindex: 0, role: "group", "aria-label": `${label}. Use the arrow keys.` });
  const current = () => chart.querySelector(".current");
  const startAt = (mark) => {
    current()?.classList.remove("current");
    mark?.classList.add("current");
  };
  const moveTo = (mark) => {
    if (!mark) return;
    startAt(mark);
    mark.scrollIntoView({ block: "nearest" });
    const box = mark.getBoundingClientRect();
    showTooltip(marks.describe(mark), box.left, box.top, box.bottom);
  };
  const point = (event) => {
    const mark = event.target.closest(".mark");
    if (mark) showTooltip(marks.describe(mark), event.clientX, event.clientY, event.clientY);
    else hideTooltip();
  };
  chart.addEventListener("pointermove", point);
  chart.addEventListener("pointerdown", point);
  chart.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hideTooltip());
  chart.addEventListener("blur", hideTooltip);
  chart.addEventListener("focus", () => {
    if (chart.matches(":focus-visible")) moveTo(current() ?? marks.first());
  });
  chart.addEventListener("keydown", (event) => {
    if (event.key === "Escape") hideTooltip();
    if (!ARROWS[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    moveTo(current() ? marks.beside(current(), ...ARROWS[event.key]) : marks.first());
  });
  return { current, moveTo, startAt };
}
