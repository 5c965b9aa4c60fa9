'use strict';
// Making elements, and changing those on show in place. Whatever comes from the nodes enters as text.

const $ = id => document.getElementById(id);

const rightToLeft = '[\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc\\u{10800}-\\u{10fff}\\u{1e800}-\\u{1efff}]';
const rightToLeftWord = `${rightToLeft}[^\\s,;:()"]*`;
const rightToLeftWords = new RegExp(`(${rightToLeftWord}(?: ${rightToLeftWord})*)`, 'u');

// isolate keeps right-to-left words in a text from drawing the numbers and commas around them into their order.
function isolate(text) {
  return text.split(rightToLeftWords)
    .map((part, i) => i % 2 ? Object.assign(document.createElement('bdi'), {textContent: part}) : part).filter(part => part !== '');
}

const toNodes = children => children.flatMap(child => typeof child === 'string' ? isolate(child) : child);

// make takes an element's properties, and its data attributes as the property "data".
function make(tag, {data, ...properties}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.dataset, data);
  element.append(...toNodes(children));
  return element;
}

// fill gives an element new contents, and keeps each node that is still wanted: and with it the focus,
// the selection, and a click that has begun.
function fill(id, ...children) {
  const focused = document.activeElement;
  patchChildren($(id), make('div', {}, ...children));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({preventScroll: true}); // it was moved
}

// identify maps to each child what it goes by: its data-key or else its kind, and its place among those alike.
function identify(parent) {
  const seen = new Map();
  return new Map([...parent.childNodes].map(node => {
    const key = node.dataset?.key ?? node.nodeName;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return [`${seen.get(key)} ${key}`, node];
  }));
}

function patchChildren(parent, pattern) {
  const present = identify(parent), wanted = identify(pattern);
  for (const [id, node] of present) if (!wanted.has(id)) node.remove();
  let next = parent.firstChild;
  for (const [id, fresh] of wanted) {
    const node = present.get(id) ?? fresh;
    if (node !== fresh) (node instanceof Text ? patchText : patchElement)(node, fresh);
    if (node === next) next = node.nextSibling; else parent.insertBefore(node, next);
  }
}

function patchElement(element, pattern) {
  const drawn = element instanceof HTMLCanvasElement; // drawing has given it a size
  for (const name of element.getAttributeNames()) if (!drawn && !pattern.hasAttribute(name)) element.removeAttribute(name);
  for (const {name, value} of pattern.attributes) {
    if (element.getAttribute(name) === value) continue;
    if (name === 'style') element.style.cssText = value; // the page's policy forbids setting the attribute
    else element.setAttribute(name, value);
  }
  patchChildren(element, pattern);
}

// patchText replaces only the stretch that differs, so a selection outlasts a count that goes up.
function patchText(node, {data}) {
  const old = node.data, shorter = Math.min(old.length, data.length);
  if (old === data) return;
  let head = 0, tail = 0;
  while (head < shorter && old[head] === data[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === data.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, data.slice(head, data.length - tail));
}
