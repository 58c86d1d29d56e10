/** Keeps a growing box at its end, unless the reader has scrolled up. */
export function endFollower(box) {
  let follows = true;
  let lastTop = 0;

  function toEnd() {
    follows = true;
    box.scrollTop = box.scrollHeight;
    lastTop = box.scrollTop;
  }

  box.addEventListener("scroll", () => {
    if (box.scrollHeight - box.scrollTop - box.clientHeight < 4) follows = true;
    else if (box.scrollTop < lastTop) follows = false;
    lastTop = box.scrollTop;
  });
  const keepUp = () => follows && toEnd();
  new ResizeObserver(keepUp).observe(box); // a notice or a phone's keyboard takes room
  return { toEnd, keepUp };
}
