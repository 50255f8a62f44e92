// Building elements, and bringing them up to date. A string only ever becomes a text node.

const SHAPES = new Set(['svg', 'path']);

/**
 * An element. `tag` may end in `.classes`. An `on…` attribute is a handler, `key` identifies the
 * element to `patch`, and attributes and children that are null or false are left out.
 */
export function h(tag, ...rest) {
  const [name, ...classes] = tag.split('.');
  const node = SHAPES.has(name)
    ? document.createElementNS('http://www.w3.org/2000/svg', name)
    : document.createElement(name);
  if (classes.length) node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [attribute, value] of Object.entries(attributes)) {
    if (attribute === 'key' || attribute.startsWith('on')) node[attribute] = value;
    else if (isPresent(value)) node.setAttribute(attribute, value === true ? '' : value);
  }
  node.append(...nodes(rest));
  return node;
}

/**
 * Gives `parent` these children, by changing the ones it has. So focus, scrolling and selection
 * survive, and text that is selected stays as it is until it is let go.
 */
export function patch(parent, ...children) {
  reconcile(parent, nodes(children), selection());
}

/** The range that the user has selected, if any. */
export function selection() {
  const selected = getSelection();
  return selected.type === 'Range' ? selected.getRangeAt(0) : null;
}

function reconcile(parent, children, selected) {
  const [had, wanted] = [identify(parent.childNodes), identify(children)];
  for (const [id, node] of had) if (!wanted.has(id)) node.remove();
  let place = parent.firstChild;
  for (const [id, fresh] of wanted) {
    const node = had.get(id) ?? fresh;
    if (node !== fresh) update(node, fresh, selected);
    // To move the focused element would blur it, so the others move round it.
    if (node === place || node.contains(document.activeElement)) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function update(node, fresh, selected) {
  if (node instanceof Text) {
    if (node.data !== fresh.data && !selected?.intersectsNode(node)) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  node.onclick = fresh.onclick;
  if (node.type === 'checkbox') node.checked = fresh.checked;
  reconcile(node, [...fresh.childNodes], selected);
}

/** Nodes by their kind and key, and by their order among those that share both. */
function identify(list) {
  const [byId, counts] = [new Map(), new Map()];
  for (const node of list) {
    const kind = `${node.nodeName} ${node.key ?? ''}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    byId.set(`${counts.get(kind)} ${kind}`, node);
  }
  return byId;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

const nodes = (children) =>
  children.flat(Infinity).filter(isPresent).map((it) => (it instanceof Node ? it : new Text(it)));
