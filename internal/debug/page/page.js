// The document. Whatever comes from the nodes enters it as text, through make or textContent.

const $ = id => document.getElementById(id);
const mostRows = 200, mostTabs = 12;

let model = null;
let chosen = null;   // the key of the job or pool on show
let between = null;  // 'rank' or 'node', once the viewer has chosen
let lit = null;      // the ranks of the line under the pointer
let cursor = null;   // the index of the rank under it
let cell = null;     // the cell of the matrix under it
let grid = null, cellAt = null;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const bold = text => make('b', {}, text);
const number = n => n.toLocaleString('en');
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
const sum = (list, value) => list.reduce((total, item) => total + value(item), 0);
const figure = (text, more = '') => make('td', {className: 'number ' + more}, text);

function dot(colour) {
  const element = make('i', {className: 'dot'});
  element.style.background = `var(--${colour})`;
  return element;
}

function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10)), value = n / 1024 ** power;
  return `${value.toFixed(power && value < 10 ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

function duration(seconds) {
  const s = Math.floor(seconds), m = Math.floor(s / 60), h = Math.floor(m / 60);
  return h ? `${h}h${m % 60}m` : m ? `${m}m${s % 60}s` : `${s}s`;
}

// fill rebuilds a list only if what it shows has changed, which keeps focus and selection.
function fill(id, shown, build) {
  const element = $(id), signature = JSON.stringify(shown);
  if (element.signature !== signature) element.replaceChildren(...build());
  element.signature = signature;
}

function rows(list, build) {
  const more = list.length - mostRows;
  const last = more > 0 ? [make('tr', {}, make('td', {colSpan: 5, className: 'dim'}, `and ${number(more)} more`))] : [];
  return [...list.slice(0, mostRows).map(build), ...last];
}

const lights = runs => ({onpointerenter: () => light(runs), onpointerleave: () => light(null)});
const isVerdict = finding => finding.kind !== 'wait' && finding.kind !== 'running';
const isPool = group => group.capacity > 0;
const current = () => model.groups.find(g => g.key === chosen) ?? model.groups[0];

function light(runs) {
  lit = runs;
  showRanks(current());
}

function choose(key) {
  [chosen, lit, cursor, cell] = [key, null, null, null];
  show();
}

function showTabs(group) {
  const tabs = model.groups.filter((g, i) => g === group || g.kind === 'job' || i < mostTabs);
  const troubled = g => g.why.some(isVerdict);
  fill('tabs', tabs.map(g => [g.key, g === group, troubled(g)]), () => tabs.map(g =>
    make('button', {type: 'button', ariaPressed: String(g === group), onclick: () => choose(g.key)},
      g.kind, bold(g.name), ...(troubled(g) ? [dot('alarm')] : []))));
}

function showWhy(group) {
  $('subject').textContent = `${group.kind} ${group.name}, ${count(group.size, 'rank')} on ${count(group.nodes.length, 'node')}`;
  fill('why', group.why, () => group.why.map(f => {
    const parts = f.text.replace(f.kind + ': ', '').split(/(ranks? \d+(?:-\d+)?(?:, \d+(?:-\d+)?)*)/);
    return make('li', {className: f.kind, ...lights(f.ranks)}, make('span', {className: 'badge'}, f.kind),
      make('span', {}, ...parts.map((part, i) => i % 2 ? bold(part) : part)));
  }));
}

function showRanks(group) {
  const {ranks} = group, states = Object.entries(group.states).sort((a, b) => b[1] - a[1]);
  fill('legend', states, () => states.map(([state, n]) => make('span', {}, dot(state), bold(number(n)), ' ' + state)));
  const blamed = group.why.filter(f => f.kind === 'cycle' || f.kind === 'straggler').flatMap(f => f.ranks);
  grid = drawGrid($('grid'), ranks, {lit, cursor, blamed: blamed.sort((a, b) => a[0] - b[0])});
  $('grid').ariaLabel = 'Ranks by state: ' + states.map(([state, n]) => `${n} ${state}`).join(', ');

  const i = cursor, word = column => ranks.words[ranks[column][i]];
  if (i === null || i >= ranks.rank.length) return fill('rank-detail', '', () => ['Point at a rank, or use the arrow keys.']);
  const facts = [
    ` on ${word('node')}`,
    word('call') ? `has waited ${duration(ranks.waited[i])} in ${word('call')}` : word('state'),
    `${count(ranks.mailbox[i], 'message')} in its mailbox`,
    ...(isPool(group) ? [count(ranks.restarts[i], 'restart')] : []),
  ].join(' · ');
  fill('rank-detail', [i, facts], () => [bold(`rank ${ranks.rank[i]}`), facts]);
}

function showComms(group) {
  const {comms} = group;
  fill('comms', comms, () => rows(comms, (c, i) => {
    const sibling = comms.slice(i + 1).find(later => later.depth <= c.depth)?.depth === c.depth;
    const branch = c.depth ? '  '.repeat(Math.min(c.depth, 8) - 1) + (sibling ? '├ ' : '└ ') : '';
    return make('tr', {title: `${c.name}: ${c.members}`, ...lights(c.ranks)},
      make('td', {}, make('span', {className: 'branch'}, branch), c.depth ? c.name.split('/').pop() : c.name,
        c.revoked ? make('span', {className: 'alarm'}, ' revoked') : ''),
      figure(number(c.size)), figure(number(c.mailbox)),
      make('td', {}, make('canvas', {role: 'img', ariaLabel: c.members})));
  }));
  $('comms').querySelectorAll('canvas').forEach((canvas, i) => drawMembers(canvas, comms[i].ranks, group.size));
}

function showPools(pools) {
  fill('pools', pools.map(p => [p.key, p.size, p.restarts, p.mailbox]), () => rows(pools, p => make('tr', {},
    make('td', {}, make('button', {type: 'button', onclick: () => choose(p.key)}, p.name)),
    figure(number(p.size)), figure(number(p.restarts), 'optional'), figure(number(p.mailbox)),
    make('td', {}, make('canvas', {role: 'img', ariaLabel: `Mailboxes of ${count(p.capacity, 'message')}`})))));
  $('pools').querySelectorAll('canvas').forEach((canvas, i) => drawDepths(canvas, pools[i].ranks.mailbox, pools[i].capacity));
}

function showTraffic(group) {
  const possible = Boolean(group && !isPool(group));
  const byRank = possible && (between ? between === 'rank' : group.traffic.length > 0);
  Object.assign($('by-rank'), {ariaPressed: String(byRank), disabled: !possible});
  $('by-node').ariaPressed = String(!byRank);
  const {block, size} = group ?? {};
  const matrix = byRank ? {
    size: Math.ceil(size / block), flows: group.traffic, label: i => i * block, about: 'by Send, from row to column',
    name: i => block === 1 ? `rank ${i}` : `ranks ${i * block}-${Math.min(size, (i + 1) * block) - 1}`,
  } : {
    size: model.nodes.length, flows: model.traffic, label: i => '#' + (i + 1), about: 'of all kinds, from row to column',
    name: i => model.nodes[i].name,
  };
  cellAt = drawMatrix($('matrix'), matrix);

  const inside = cell && [cell.from, cell.to].every(i => i >= 0 && i < matrix.size);
  const flows = inside ? matrix.flows.filter(f => f.from === cell.from && f.to === cell.to) : matrix.flows;
  const amount = bytes(sum(flows, f => f.bytes));
  const rest = ` in ${count(sum(flows, f => f.messages), 'message')} ` +
    (inside ? `from ${matrix.name(cell.from)} to ${matrix.name(cell.to)}` : matrix.about);
  fill('flow-detail', [amount, rest], () => [bold(amount), rest]);
}

function showNodes() {
  const sent = model.nodes.map(() => 0);
  for (const f of model.traffic) sent[f.from] += f.bytes;
  fill('nodes', [model.nodes, sent], () => rows(model.nodes, (n, i) => make('tr', {title: n.silent ? '' : `process ${n.pid} on ${n.host}`},
    make('td', {}, make('span', {className: 'dim'}, `#${i + 1} `), n.name),
    n.silent ? figure('silent', 'alarm') : figure(duration(n.uptime_seconds ?? 0)),
    figure(number(n.ranks)), figure(n.silent ? '–' : number(n.actors)), figure(n.silent ? '–' : bytes(sent[i])))));
}

function showLinks(paths) {
  const most = 6, label = i => `#${i + 1}`;
  fill('links', paths, () => rows(paths, p => make('tr', {title: p.reason ?? ''},
    make('td', {}, label(p.from)),
    make('td', {}, p.to.slice(0, most).map(label).join(' ') + (p.to.length > most ? ` and ${p.to.length - most} more` : '')),
    make('td', {}, p.reason ? 'NATS' : p.path, make('span', {className: 'dim'}, p.reason ? `: ${p.reason}` : '')))));
}

function show() {
  if (!model) return;
  const group = current(), pools = model.groups.filter(isPool), {nodes} = model, paths = model.paths ?? [];
  const cards = {
    why: group?.why.length, ranks: group, comms: group?.comms.length, pools: pools.length, traffic: nodes.length, nodes: nodes.length,
    links: paths.length,
  };
  for (const [name, wanted] of Object.entries(cards)) $(name + '-card').hidden = !wanted;
  $('empty').hidden = Boolean(group);
  $('empty').textContent = nodes.length ? 'No job or pool is running.' : `No node answers in namespace ${model.namespace}.`;
  $('totals').textContent = [
    'namespace ' + model.namespace, count(nodes.length, 'node'),
    count(sum(nodes, n => n.ranks), 'rank'), count(sum(nodes, n => n.actors), 'actor'),
  ].join(' · ');

  showTabs(group);
  if (group) [showWhy, showRanks, showComms].forEach(part => part(group));
  showPools(pools);
  if (nodes.length) showTraffic(group);
  showNodes();
  showLinks(paths);
}

// poll asks nothing while the page is out of sight, so a forgotten tab costs the nodes nothing.
async function poll() {
  if (!document.hidden) {
    let answer = null;
    try {
      const response = await fetch('?data', {signal: AbortSignal.timeout(60_000)});
      if (response.ok) answer = await response.json();
    } catch {
      // The last answer stays on show.
    }
    Object.assign($('status'), answer ? {className: 'live', textContent: 'live'} : {className: '', textContent: 'disconnected'});
    model = answer ?? model;
  }
  setTimeout(poll, 600);
  if (!document.hidden) show();
}

function point(index) {
  if (index === cursor) return;
  cursor = index;
  showRanks(current());
}

$('grid').onpointermove = $('grid').onpointerdown = e => point(grid.at(e.offsetX, e.offsetY));
$('grid').onmouseleave = () => point(null);
$('grid').onkeydown = e => {
  const step = {ArrowLeft: -1, ArrowRight: 1, ArrowUp: -grid.columns, ArrowDown: grid.columns}[e.key];
  if (!step) return;
  e.preventDefault();
  point(cursor === null ? 0 : Math.max(0, Math.min(cursor + step, current().ranks.rank.length - 1)));
};
$('matrix').onpointermove = $('matrix').onpointerdown = e => { cell = cellAt(e.offsetX, e.offsetY); showTraffic(current()); };
$('matrix').onmouseleave = () => { cell = null; showTraffic(current()); };
$('by-rank').onclick = () => { between = 'rank'; show(); };
$('by-node').onclick = () => { between = 'node'; show(); };
addEventListener('resize', show);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', show);
poll();
