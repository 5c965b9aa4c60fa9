// The page's state, and what changes it: answers, time and the viewer.

const liveFor = 3_000;      // ms after the nodes were asked; polls normally come twice as often
const rememberFor = 60_000; // ms for which a trouble keeps its place in the order, and an ending its notice

let model = null;                    // the last picture
let taken = 0;                       // when the nodes were asked for it
let lastBusy = null;                 // the last model and taken that had a job or a pool
let latest = {status: 'connecting'}; // the last answer, which may have had no picture
let departed = null;                 // the job or pool that ended while on show, and when
const troubledAt = new Map();        // by key

let chosen = null;  // the key of the job or pool that the viewer has chosen
let onShow = null;  // that one, or while it is not there, the one that stands in
let between = null; // 'rank' or 'node', once the viewer has chosen
let hovered = null, focused = null, pinned = null; // the keys of lines; the first that exists is lit
let pressedUntil = 0;

const sleep = ms => new Promise(resolve => setTimeout(resolve, ms));
const sentence = text => text[0].toUpperCase() + text.slice(1) + '.';

// find takes a namesake for want of the very one: the next run of a job, say.
function find(key) {
  const plain = k => k?.split('\t')[0];
  return model.groups.find(g => g.key === key) ?? model.groups.find(g => plain(g.key) === plain(key));
}

// inOrder puts trouble first. Lesser troubles come and go, so they keep their places for a while.
function inOrder(groups) {
  const level = g => g.why.some(isGrave) ? 2 : Number(troubledAt.has(g.key));
  return groups.toSorted((a, b) => level(b) - level(a));
}

function take(answer, asked) {
  if (latest.final) return;
  latest = answer;
  if (['ended', 'failed'].includes(answer.status) && model?.groups.length === 0 && lastBusy) {
    [model, taken] = lastBusy; // a run's processes outlast its job
    return show();
  }
  if (!answer.picture) return showStatus();
  const now = Date.now();
  [model, taken] = [answer.picture, Math.min(asked, now - answer.age_ms)];
  if (model.groups.length > 0) lastBusy = [model, taken];
  for (const g of model.groups) if (verdicts(g).length) troubledAt.set(g.key, now);
  for (const [key, at] of troubledAt) if (now - at > rememberFor) troubledAt.delete(key);
  const hosts = model.nodes.filter(n => onShow?.nodes.includes(n.name)); // only they can tell that it has ended
  if (hosts.length > 0 && !hosts.some(n => n.silent) && !find(onShow.key)) departed = {...onShow, at: now};
  if (departed && (find(departed.key) || now - departed.at > rememberFor)) departed = null;
  show();
}

// notices returns what the viewer should know before reading the picture.
function notices() {
  const notice = (tone, text, more = '') => make('p', {className: tone}, bold(sentence(text)), more);
  if (latest.notice) {
    const old = model ? ` The picture below is old: it is from ${new Date(taken).toLocaleTimeString()}.` : '';
    return [notice(latest.status === 'ended' ? 'plain' : 'grave', latest.notice, old)];
  }
  if (!model) return [];
  const explained = new Set(model.groups.flatMap(g => g.nodes));
  const silent = model.nodes.filter(n => n.silent && !explained.has(n.name)).map(n => n.name), several = silent.length > 1;
  const names = silent.slice(0, 3).join(', ') + (silent.length > 3 ? ` and ${number(silent.length - 3)} more` : '');
  return [
    model.missing && notice('warning', model.missing),
    silent.length > 0 && notice('warning', several ? `nodes ${names} do not answer` : `node ${names} does not answer`,
      ` ${several ? 'They' : 'It'} may be stopped, cut off or ended. What only ${several ? 'they' : 'it'} ran is not shown.`),
    departed && notice('plain', `${departed.kind} ${departed.name} ${departed.kind === 'actors' ? 'have' : 'has'} ended`),
  ].filter(Boolean);
}

// showStatus goes by the page's own clock, so that a picture grows old whatever else has stopped.
function showStatus() {
  const age = Math.max(0, Date.now() - taken), late = latest.status === 'live' && age > liveFor;
  const status = late ? 'waiting for an answer' : latest.status, old = status !== 'live';
  $('status').className = status.split(' ')[0];
  fill('status', status);
  fill('age', model ? ` · ${duration(age / 1000)} old` : '');
  fill('notices', ...notices());
  fill('why-title', old ? 'Who waited for whom' : 'Who waits for whom');
  document.body.classList.toggle('old', old);
  $('empty').hidden = old || model.groups.length > 0;
  const title = latest.notice ? `troupe: ${status}` : 'troupe';
  if (document.title !== title) document.title = title;
}

function show() {
  showStatus();
  if (!model) return;
  const groups = inOrder(model.groups), pools = groups.filter(isPool);
  const group = find(chosen) ?? find(model.wanted) ?? find(onShow?.key) ?? groups[0] ?? null;
  if (group?.key !== onShow?.key) {
    hovered = focused = pinned = null;
    [grid, matrix].forEach(picker => picker.reset());
    $('why').style.minHeight = $('go-to').value = '';
  }
  onShow = group;

  const cards = {
    why: group, ranks: group, comms: group?.comms.length, pools: pools.length, keys: group?.keys, traffic: true, nodes: true,
    links: model.paths.length,
  };
  for (const [name, wanted] of Object.entries(cards)) $(name + '-card').hidden = !wanted;
  fill('empty', `No job or pool is running${model.nodes.some(n => n.silent) ? ' on the nodes that answer' : ''}.`);
  showTotals();
  showTabs(groups, group);
  if (group) [showWhy, showRanks, showComms, drawComms].forEach(part => part(group));
  if (group?.keys) showKeys(group.keys);
  showPools(pools, group);
  showTraffic(group);
  showNodes();
  showLinks(model.paths);
}

// ask always returns an answer. What guards the page may reply in its place, as when a login has expired.
async function ask(query, signal) {
  const response = await fetch(query, {signal}).catch(() => null), answer = await response?.json().catch(() => null);
  if (answer?.age_ms >= 0) return answer;
  const how = response?.ok === false ? `answers with HTTP status ${response.status}` : 'does not answer';
  return {status: 'disconnected', notice: 'the program that serves this page ' + how};
}

// poll asks nothing while the page is out of sight, so a forgotten tab costs the nodes nothing.
async function poll() {
  if (latest.final) return;
  let answer = null;
  const asked = Date.now();
  if (!document.hidden) {
    answer = await ask('?data', AbortSignal.timeout(60_000));
    while (performance.now() < pressedUntil) await sleep(20); // nothing moves in the middle of a click
  }
  setTimeout(poll, 600);
  if (answer) take(answer, asked);
}

// awaitEnd holds a request open until the run ends, and its server with it. A browser allows a server
// only six connections, so one tab asks for all.
function awaitEnd() {
  const tabs = new BroadcastChannel('troupe end');
  tabs.onmessage = e => take(e.data);
  navigator.locks?.request('troupe end', async () => {
    const answer = latest.final ? null : await ask('?end');
    if (!answer?.final) return; // the page is not a run's, or the next poll says what is wrong
    take(answer);
    tabs.postMessage(answer);
  });
}

// The viewer's choices are kept in the address, so they outlast a reload and can be sent to others.
function readAddress() {
  const choices = new URLSearchParams(location.hash.slice(1));
  [chosen, between] = [choices.get('show'), choices.get('traffic')];
  show();
}

function choose(key, traffic) {
  const choices = new URLSearchParams(Object.entries({show: key, traffic}).filter(([, value]) => value));
  history.replaceState(null, '', '#' + choices);
  departed = null;
  matrix.reset();
  readAddress();
}

// A Picker is the cell of a canvas that the viewer is at: the one under the mouse, or else the last
// one chosen with a click, a tap or the keys.
class Picker {
  shape = null; // as last drawn
  #hovered = null;
  #picked = null;

  constructor(canvas, redraw) {
    this.redraw = redraw;
    const under = e => this.shape?.at(e.offsetX, e.offsetY) ?? null;
    canvas.onpointermove = e => e.pointerType === 'touch' || this.#hover(under(e));
    canvas.onpointerleave = () => this.#hover(null);
    canvas.onclick = e => this.pick(under(e));
    canvas.onkeydown = e => {
      if (!this.shape || e.altKey || e.metaKey) return;
      const {columns, count} = this.shape, step = by => this.cursor === null ? 0 : this.cursor + by;
      const to = {
        ArrowLeft: step(-1), ArrowRight: step(1), ArrowUp: step(-columns), ArrowDown: step(columns),
        PageUp: step(-8 * columns), PageDown: step(8 * columns), Home: 0, End: count - 1,
      }[e.key];
      if (to === undefined) return;
      e.preventDefault();
      this.pick(Math.max(0, Math.min(to, count - 1)));
    };
  }

  get cursor() { return this.#hovered ?? this.#picked; }

  reset() { this.#hovered = this.#picked = null; }

  pick(index) {
    [this.#hovered, this.#picked] = [null, index];
    this.redraw();
  }

  #hover(index) {
    if (index === this.#hovered) return;
    this.#hovered = index;
    this.redraw();
  }
}

const grid = new Picker($('grid'), () => onShow && showRanks(onShow));
const matrix = new Picker($('matrix'), () => model && showTraffic(onShow));

// jump goes to the next or the previous rank that is lit, or else that a verdict names.
function jump(step) {
  if (!onShow) return;
  const ranks = onShow.ranks.rank, isMarked = among(marked(onShow)), from = grid.cursor ?? (step > 0 ? -1 : 0);
  for (let n = 1; n <= ranks.length; n++) {
    const i = (from + n * step + ranks.length) % ranks.length;
    if (isMarked(ranks[i])) return grid.pick(i);
  }
}

function showLight() {
  if (onShow) [showWhy, showRanks, showComms].forEach(part => part(onShow));
}

const lineAt = element => element?.closest?.('[data-light]')?.dataset.light ?? null;

function hover(line) {
  if (line === hovered) return;
  hovered = line;
  showLight();
}

// Focus moves in the middle of a fill too, so what it lights is drawn afterwards.
function followFocus() {
  queueMicrotask(() => {
    const line = lineAt(document.querySelector(':focus-visible'));
    if (line === focused) return;
    [focused, hovered] = [line, line ? null : hovered];
    showLight();
  });
}

document.onclick = e => {
  const key = e.target.closest('[data-show]')?.dataset.show, line = lineAt(e.target);
  if (!e.target.closest('button') && getSelection().containsNode(e.target, true) && !getSelection().isCollapsed) return; // it ends a drag
  if (key) choose(key, between);
  if (!line) return;
  pinned = line === pinned ? null : line;
  showLight();
};
document.onkeydown = e => {
  if (e.ctrlKey || e.altKey || e.metaKey) return;
  const step = {n: 1, p: -1}[e.key.toLowerCase()];
  if (step && e.target.closest('#ranks-card, [data-light]')) jump(step);
  if (e.key !== 'Escape') return;
  hovered = focused = pinned = null;
  [grid, matrix].forEach(picker => picker.reset());
  show();
};
document.onpointermove = e => hover(e.pointerType === 'touch' ? null : lineAt(e.target));
document.documentElement.onpointerleave = () => hover(null);
document.onpointerdown = () => { pressedUntil = performance.now() + 1000; };
document.onpointerup = document.onpointercancel = () => { pressedUntil = performance.now() + 50; };
document.addEventListener('focusin', followFocus);
document.addEventListener('focusout', followFocus);
document.addEventListener('visibilitychange', showStatus);
$('previous').onclick = () => jump(-1);
$('next').onclick = () => jump(1);
$('go-to').oninput = e => {
  const i = onShow?.ranks.rank.indexOf(e.target.valueAsNumber) ?? -1;
  grid.pick(i < 0 ? null : i);
};
$('by-rank').onclick = () => choose(chosen, 'rank');
$('by-node').onclick = () => choose(chosen, 'node');
addEventListener('hashchange', readAddress);
addEventListener('resize', () => { $('why').style.minHeight = ''; show(); });
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', show);
setInterval(showStatus, 250);
readAddress();
poll();
awaitEnd();
