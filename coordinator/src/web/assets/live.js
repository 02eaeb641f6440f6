// Keeps a page current: it fetches the page again and changes only what differs, so that focus, scrolling
// and half-filled forms are left alone. The server says how often in `data-refresh`.

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown instanceof Element && fresh instanceof Element && isSame(shown, fresh)) {
    updateAttributes(shown, fresh);
    updateChildren(shown, fresh);
  } else {
    shown.parentNode?.replaceChild(fresh, shown);
  }
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function isSame(shown, fresh) {
  return shown.nodeName === fresh.nodeName && shown.id === fresh.id;
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function updateAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function updateChildren(shown, fresh) {
  const [had, wanted] = [[...shown.childNodes], [...fresh.childNodes]];
  for (const [index, child] of wanted.entries()) {
    const old = had[index];
    if (old) update(old, child);
    else shown.append(child);
  }
  for (const old of had.slice(wanted.length)) old.remove();
}

/**
 * @param {HTMLElement} main
 * @returns {Promise<boolean>} whether the page is now current
 */
async function refresh(main) {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(10_000) });
  if (reply.status === 401) location.reload();
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const fresh = page.querySelector("main");
  if (!reply.ok || !fresh) return false;
  document.title = page.title;
  update(main, fresh);
  return true;
}

async function follow() {
  const [main, notice] = [document.querySelector("main"), document.getElementById("stale")];
  while (main && notice && main.hasAttribute("data-refresh")) {
    await new Promise((wake) => setTimeout(wake, Number(main.getAttribute("data-refresh")) * 1000));
    if (!document.hidden) notice.hidden = await refresh(main).catch(() => false);
  }
}

/** A graph may be wider than the window. */
function centreChosenStep() {
  const [canvas, chosen] = [".canvas", ".canvas [aria-current]"].map((it) => document.querySelector(it));
  if (!canvas || !chosen) return;
  const { left, width } = chosen.getBoundingClientRect();
  canvas.scrollLeft += left + width / 2 - innerWidth / 2;
}

centreChosenStep();
void follow();
