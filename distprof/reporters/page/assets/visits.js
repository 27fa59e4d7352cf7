// Going from a finding to its evidence, and back. The focus goes along, and so does the history.

const visits = [];
const wayBack = element("div.way-back");
let visited = null;

// `evidence` has `root`, its section, show(), which marks it and returns what to focus, and hide().
function visitButton(label, number, evidence, caption) {
  const index = visits.length;
  const opener = button(label, () => {
    history.replaceState({ index, isBack: true }, "");
    history.pushState({ index, isBack: false }, "");
    visit(index);
  });
  visits.push({ opener, number, evidence, caption });
  return withAttributes(opener, { "aria-label": `${label} of finding ${number}` });
}

function visit(index) {
  endVisit();
  const { number, evidence, caption } = (visited = visits[index]);
  const back = button(`Back to finding ${number}`, () => {
    // After a link to a section, the entry before this one is not the finding's.
    if (history.state?.index === index && !history.state.isBack) history.back();
    else comeBack(index);
  });
  wayBack.replaceChildren(element("p", caption), back);
  evidence.root.querySelector(".head").after(wayBack);
  const target = evidence.show();
  evidence.root.scrollIntoView();
  target.focus();
}

function endVisit() {
  visited?.evidence.hide();
  visited = null;
  wayBack.remove();
}

function comeBack(index) {
  endVisit();
  visits[index].opener.focus();
}

addEventListener("popstate", ({ state }) => {
  if (visits[state?.index]) (state.isBack ? comeBack : visit)(state.index);
});
