// Pages are plain trees, patched into the document so that focus and scrolling survive an update.
// Strings only ever become text nodes.

/** `tag` may carry classes, as in "p.note.dim". `vars` sets CSS variables. */
export function h(tag, props, ...children) {
  const [name, ...classes] = tag.split(".");
  const hasProps = props?.constructor === Object && !props.isElement;
  const all = hasProps ? { ...props } : {};
  all.class = [...classes, all.class].filter(Boolean).join(" ") || null;
  const kept = (hasProps ? children : [props, ...children])
    .flat(Infinity)
    .filter((child) => child || child === 0);
  return { isElement: true, name, props: all, children: kept };
}

export function patch(parent, children) {
  children.forEach((child, at) => {
    let node = parent.childNodes[at];
    const name = child.isElement ? child.name : "#text";
    const key = child.props?.key;
    // A row keeps its element, and so its focus, as others come and go before it.
    if (key && node?.props?.key !== key) {
      const kept = [...parent.childNodes].slice(at).find((each) => each.props?.key === key);
      while (kept && parent.childNodes[at] !== kept) parent.childNodes[at].remove();
      node = kept ?? parent.insertBefore(document.createTextNode(""), node ?? null);
    }
    if (node?.nodeName.toLowerCase() !== name || node.props?.key !== key) {
      const made = child.isElement ? document.createElement(name) : document.createTextNode("");
      node ? node.replaceWith(made) : parent.append(made);
      node = made;
    }
    if (child.isElement) update(node, child);
    else if (node.data !== String(child)) rewrite(node, String(child));
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

/** Whether someone has scrolled back in the element, or has selected some of its text. */
export function isBeingRead(element) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(element, true);
  return isSelected || element.scrollHeight - element.scrollTop - element.clientHeight > 4;
}

/** Replaces the text from its first change on, so that a selection before that stays. */
function rewrite(node, text) {
  const old = node.data;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same += 1;
  node.replaceData(same, old.length - same, text.slice(same));
}

function update(element, { props, children }) {
  const before = element.props ?? {};
  const wasAtEnd = props.follows && !isBeingRead(element);
  element.props = props;
  patch(element, children);
  for (const name in { ...before, ...props }) {
    const value = props[name];
    if (name === "vars") setVariables(element, before.vars ?? {}, value ?? {});
    else if (value === before[name] || name === "key" || name === "follows") continue;
    else if (name.startsWith("on")) element[name] = value;
    else if (name === "value") element.value === value || (element.value = value ?? "");
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  if (wasAtEnd) element.scrollTop = element.scrollHeight;
}

function setVariables(element, before, now) {
  for (const name in { ...before, ...now }) {
    if (now[name] !== before[name]) element.style.setProperty(`--${name}`, now[name] ?? "");
  }
}
