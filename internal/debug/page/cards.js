// The parts of the page, each made from the model and from what the viewer points at.

const mostRows = 200, mostTabs = 12;

const bold = (...children) => make('b', {}, ...children);
const dim = (...children) => make('span', {className: 'dim'}, ...children);
const named = text => Object.assign(document.createElement('bdi'), {textContent: text});
const button = (properties, ...children) => make('button', {type: 'button', ...properties}, ...children);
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

function rows(list, build) {
  const more = list.length - mostRows;
  const last = more > 0 ? [make('tr', {}, make('td', {colSpan: 6, className: 'dim'}, `and ${number(more)} more`))] : [];
  return [...list.slice(0, mostRows).map(build), ...last];
}

const tones = {cycle: 'grave', silent: 'grave', failed: 'grave', straggler: 'warning', full: 'warning', busy: 'warning', overdue: 'warning'};
const isGrave = finding => tones[finding.kind] === 'grave';
const isPool = group => group.capacity > 0;
const verdicts = group => group.why.filter(f => f.kind in tones);
const rankNoun = group => ({keyed: 'shard', actors: 'actor'})[group.kind] ?? 'rank';

// flag names the worst of a group's troubles. If small, it takes no room for one that comes and goes.
function flag(group, small) {
  const worst = group.why.find(isGrave) ?? verdicts(group)[0];
  if (!worst) return '';
  if (small && !isGrave(worst)) return make('i', {className: 'corner', role: 'img', ariaLabel: worst.kind});
  return make('span', {className: 'badge ' + tones[worst.kind]}, worst.kind);
}

// lines returns what can be lit, each with a key that lasts while its numbers change.
function lines(group) {
  const keyed = (list, name) => {
    const seen = new Map();
    return list.map(item => {
      seen.set(name(item), (seen.get(name(item)) ?? 0) + 1);
      return {...item, key: `${name(item)} ${seen.get(name(item))}`};
    });
  };
  const place = f => f.kind === 'wait' && f.text.match(/\([^()]*:\d+\)/)?.[0] || ''; // a straggler's moves
  return {why: keyed(group.why, f => f.kind + place(f)), comms: keyed(group.comms, c => 'communicator ' + c.name)};
}

function litLine(group) {
  const all = Object.values(lines(group)).flat();
  return [hovered, focused, pinned].map(key => all.find(line => line.key === key)).find(Boolean);
}

const lightable = (line, lit) => ({className: line.key === lit?.key ? 'lit' : '', data: {key: line.key, light: line.key}});
const marked = group => litLine(group)?.ranks ?? verdicts(group).flatMap(f => f.ranks);

function showTabs(groups, shown) {
  const inUse = g => g === shown || g.key === document.activeElement?.closest('#tabs button')?.dataset.show;
  const tabs = new Set(groups.filter((g, i) => i < mostTabs || !isPool(g) || inUse(g)));
  const rest = groups.filter(g => !tabs.has(g)), troubled = rest.filter(g => verdicts(g).length).length;
  fill('tabs', ...[...tabs].map(g => button({ariaPressed: String(g === shown), data: {key: g.key, show: g.key}},
    g.kind, bold(named(g.name)), g.where, flag(g, true))),
  ...(rest.length ? [dim(`and ${number(rest.length)} more under Pools` + (troubled ? `, ${number(troubled)} of them in trouble` : ''))] : []));
}

function showWhy(group) {
  const lit = litLine(group), list = $('why');
  fill('subject', group.kind + ' ', named(group.name), `, ${count(group.size, rankNoun(group))} on ${count(group.nodes.length, 'node')}`);
  const items = lines(group).why.map(f => {
    const parts = f.text.replace(f.kind + ': ', '').split(/(ranks? \d+(?:-\d+)?(?:, \d+(?:-\d+)?)*)/);
    const badge = {className: 'badge ' + (tones[f.kind] ?? '')};
    return make('li', f.ranks.length ? lightable(f, lit) : {data: {key: f.key}},
      f.ranks.length ? button({...badge, ariaPressed: String(f.key === pinned), ariaLabel: `${f.kind}: light its ranks`}, f.kind) : make('div', badge, f.kind),
      make('span', {}, ...parts.map((part, i) => i % 2 ? bold(part) : part)));
  });
  fill('why', ...(items.length ? items : [make('li', {className: 'quiet'}, isPool(group) ? 'no rank has failed, and no message waits behind a method' : 'no rank is running')]));
  list.style.minHeight = list.offsetHeight + 'px'; // lines that come and go would shake all that is below
}

function showRanks(group) {
  const {ranks} = group, states = Object.entries(group.states).sort((a, b) => b[1] - a[1]);
  fill('ranks-title', group.keys ? 'Shards' : 'Ranks');
  fill('legend', ...states.map(([state, n]) => make('span', {data: {key: state}}, dot(state), bold(number(n)), ' ' + state)));
  const blamed = group.why.filter(f => f.kind === 'cycle' || f.kind === 'straggler').flatMap(f => f.ranks), i = grid.cursor;
  grid.shape = drawGrid($('grid'), ranks, {lit: litLine(group)?.ranks, cursor: i, blamed});
  $('grid').ariaLabel = 'Ranks by state: ' + states.map(([state, n]) => `${n} ${state}`).join(', ');
  $('previous').ariaDisabled = $('next').ariaDisabled = String(marked(group).length === 0);

  if (i === null || i >= ranks.rank.length) return fill('rank-detail', 'Point at a rank, or use the arrow keys, Home and End.');
  const word = column => ranks.words[ranks[column][i]];
  const doing = ['running', 'full'].includes(word('state')) ? 'has run for' : 'has waited';
  fill('rank-detail', bold(`rank ${ranks.rank[i]}`), ' on ', named(word('node')), [
    '',
    word('call') ? `${doing} ${duration(ranks.waited[i])} in ${word('call')}` : word('state'),
    `${count(ranks.mailbox[i], 'message')} in its mailbox`,
    ...(isPool(group) ? [count(ranks.restarts[i], 'restart')] : []),
  ].join(' · '));
}

function showComms(group) {
  const {comms} = lines(group), lit = litLine(group);
  fill('comms', ...rows(comms, (c, i) => {
    const sibling = comms.slice(i + 1).find(later => later.depth <= c.depth)?.depth === c.depth;
    const branch = c.depth ? '  '.repeat(Math.min(c.depth, 8) - 1) + (sibling ? '├ ' : '└ ') : '';
    const above = comms.slice(0, i).findLast(earlier => earlier.depth < c.depth)?.name + '/';
    return make('tr', lightable(c, lit),
      make('td', {}, make('span', {className: 'branch'}, branch),
        button({ariaPressed: String(c.key === pinned)}, named(c.name.startsWith(above) ? c.name.slice(above.length) : c.name)),
        c.revoked ? make('span', {className: 'alarm'}, ' revoked') : ''),
      figure(number(c.size)), figure(number(c.mailbox)),
      make('td', {}, make('canvas', {role: 'img', ariaLabel: c.members})));
  }));
  fill('comm-detail', ...(lit?.members ? [bold(named(lit.name)), ` has ${lit.members}`] : ['Choose one to light its ranks.']));
}

function drawComms({comms, size}) {
  $('comms').querySelectorAll('canvas').forEach((canvas, i) => drawMembers(canvas, comms[i].ranks, size));
}

function showPools(pools, shown) {
  fill('pools', ...rows(pools, p => make('tr', {className: p === shown ? 'shown' : '', data: {key: p.key, show: p.key}},
    make('td', {}, button({ariaPressed: String(p === shown)}, named(p.name)), p.where && dim(' ' + p.where)), make('td', {}, flag(p)),
    figure(number(p.size)), figure(number(p.restarts), 'optional'), figure(number(p.mailbox)),
    make('td', {}, make('canvas', {role: 'img', ariaLabel: `Mailboxes of ${count(p.capacity, 'message')}`})))));
  $('pools').querySelectorAll('canvas').forEach((canvas, i) => drawDepths(canvas, pools[i].ranks.mailbox, pools[i].capacity));
}

function showKeys(keys) {
  const counts = {
    'active': keys.active, 'unsaved writes': keys.unsaved_writes,
    'undelivered posts': keys.undelivered_posts, 'overdue reminders': keys.overdue_reminders,
  };
  fill('key-counts', ...Object.entries(counts).map(([what, n]) => make('div', {}, make('dt', {}, what), make('dd', {}, number(n)))));
  fill('keys', ...rows(keys.busiest ?? [], k => make('tr', {data: {key: k.key}},
    make('td', {}, named(k.key)), figure(number(k.shard)), figure(number(k.mailbox)), figure(number(k.handled)))));
}

function showTraffic(group) {
  const {block, size} = group ?? {}, possible = block > 0;
  const byRank = possible && (between ? between === 'rank' : !isPool(group) && group.traffic.length > 0);
  Object.assign($('by-rank'), {ariaPressed: String(byRank), disabled: !possible});
  $('by-node').ariaPressed = String(!byRank);
  const table = byRank ? {
    size: Math.ceil(size / block), flows: group.traffic, label: i => i * block,
    about: `by Send${isPool(group) ? ' in the AskTogether under way' : ''}, from row to column`,
    name: i => block === 1 ? `rank ${i}` : `ranks ${i * block}-${Math.min(size, (i + 1) * block) - 1}`,
  } : {
    size: model.nodes.length, flows: model.traffic, label: i => '#' + (i + 1), about: 'of all kinds, from row to column',
    name: i => named(model.nodes[i].name),
  };
  const {cursor} = matrix, from = Math.floor(cursor / table.size), to = cursor % table.size;
  matrix.shape = drawMatrix($('matrix'), table, cursor);

  const inside = cursor !== null && from < table.size;
  const flows = inside ? table.flows.filter(f => f.from === from && f.to === to) : table.flows;
  fill('flow-detail', bold(bytes(sum(flows, f => f.bytes))), ` in ${count(sum(flows, f => f.messages), 'message')} `,
    ...(inside ? ['from ', table.name(from), ' to ', table.name(to)] : [table.about]));
}

function showNodes() {
  const sent = model.nodes.map(() => 0);
  for (const f of model.traffic) sent[f.from] += f.bytes;
  const silentFirst = model.nodes.map((n, i) => ({...n, i})).sort((a, b) => b.silent - a.silent);
  fill('nodes', ...rows(silentFirst, n => make('tr', {data: {key: n.name}},
    make('td', {}, dim(`#${n.i + 1} `), named(n.name), n.silent ? '' : make('small', {}, `pid ${n.pid} on ${n.host ?? 'its host'}`)),
    n.silent ? figure('silent', 'alarm') : figure(duration(n.uptime_seconds ?? 0)),
    figure(number(n.ranks)), figure(n.silent ? '–' : number(n.actors)), figure(n.silent ? '–' : bytes(sent[n.i])))));
}

function showLinks(paths) {
  const most = 6, label = i => `#${i + 1}`;
  fill('links', ...rows(paths, p => make('tr', {},
    make('td', {}, label(p.from)),
    make('td', {}, p.to.slice(0, most).map(label).join(' ') + (p.to.length > most ? ` and ${p.to.length - most} more` : '')),
    make('td', {}, p.reason ? 'NATS' : p.path, dim(p.reason ? `: ${p.reason}` : '')))));
}

function showTotals() {
  const {nodes, groups} = model;
  const totals = {node: nodes.length, rank: sum(nodes, n => n.ranks), actor: sum(nodes, n => n.actors), key: sum(groups, g => g.keys?.active ?? 0)};
  fill('totals', 'namespace ', named(model.namespace), Object.entries(totals).map(([noun, n]) => n ? ' · ' + count(n, noun) : '').join(''));
}
