// Lists what is wrong with the layout of the open page. Each fault starts with its kind.
() => {
  const SMALLEST = 11;
  const SLACK = 0.6; // for the rounding of positions
  const NUMBER = /(?<![\w.,/-])[+−]?\d(?:[\d,.]*\d)?%?(?: \([\d.,]+–[\d.,]+\))?(?![\w/-])/g;
  const faults = [];
  const fault = (kind, detail) => faults.push(`${kind}: ${detail.trim().slice(0, 70)}`);
  const juts = (inner, outer) => inner.left < outer.left - SLACK || inner.right > outer.right + SLACK;
  const shown = (selector, root = document) =>
    [...root.querySelectorAll(selector)].filter((element) => element.checkVisibility());

  function linesOf(node, start = 0, end = node.length) {
    const range = document.createRange();
    range.setStart(node, start);
    range.setEnd(node, end);
    return [...range.getClientRects()].filter((box) => box.width > 0);
  }

  function scaleOf(element) {
    if (element === null) return 1;
    if (element instanceof SVGGraphicsElement) return element.getScreenCTM().a;
    return new DOMMatrix(getComputedStyle(element).transform).a * scaleOf(element.parentElement);
  }

  const screen = { left: 0, right: document.documentElement.clientWidth };
  if (document.documentElement.scrollWidth > screen.right) fault("scrolls sideways", "the page");
  for (const element of shown("body *")) {
    const isTooWide = element.scrollWidth > element.clientWidth + 1;
    if (isTooWide && getComputedStyle(element).overflowX !== "visible") {
      fault("scrolls sideways", element.textContent);
    }
    const before = getComputedStyle(element, "::before");
    if (before.content !== "none" && parseFloat(before.fontSize) < SMALLEST) {
      fault("small text", before.content);
    }
  }

  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const element = node.parentElement;
    if (!node.data.trim() || !element.checkVisibility()) continue;
    if (parseFloat(getComputedStyle(element).fontSize) * scaleOf(element) < SMALLEST - 0.01) {
      fault("small text", node.data);
    }
    const frame = element.closest("td, th, figure")?.getBoundingClientRect() ?? screen;
    // A space at the end of a line of code may hang over the edge.
    const lines = element.closest("pre") ? [] : linesOf(node);
    if (lines.some((line) => juts(line, frame) || juts(line, screen))) fault("cut off", node.data);
    for (const match of node.data.matchAll(NUMBER)) {
      const parts = linesOf(node, match.index, match.index + match[0].length);
      if (parts.some((part) => part.top >= parts[0].bottom - 3)) fault("split figure", match[0]);
    }
  }

  for (const figure of shown("figure")) {
    const labels = shown("span, p", figure).filter((label) => label.textContent.trim());
    const boxes = labels.map((label) => label.getBoundingClientRect());
    boxes.forEach((a, first) =>
      boxes.slice(0, first).forEach((b, second) => {
        const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
        const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
        if (across > SLACK && down > SLACK) {
          fault("overlap", `${labels[first].textContent} and ${labels[second].textContent}`);
        }
      }),
    );
  }
  for (const image of shown("img")) {
    if (!image.naturalWidth) fault("broken picture", image.alt);
    // The size of text inside a picture could not be measured. matplotlib gives it such an id.
    else if (/<text|id="text_/.test(atob(image.src.split(",")[1])) && image.alt) {
      fault("text in a picture", image.alt);
    }
  }
  return faults;
}
