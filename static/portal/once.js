// A second press of a form's button, straight after the first, is a slip. It would ask for a second GPU.
{
  const SLIP_MS = 1500;
  let last = { at: -SLIP_MS };

  // The form may have been replaced by a fresh one meanwhile, so it is known by where it goes.
  const guard = (event) => {
    const now = { at: event.timeStamp, goes: event.target.getAttribute("action"), by: event.submitter?.name };
    if (now.goes === last.goes && now.by === last.by && now.at - last.at < SLIP_MS) {
      event.preventDefault();
      event.stopImmediatePropagation();
    } else {
      last = now;
    }
  };
  document.addEventListener("submit", guard, { capture: true });
  document.addEventListener("input", () => (last = { at: -SLIP_MS }), { capture: true });
}
