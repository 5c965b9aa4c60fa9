//go:build unix

package observe_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/browser"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// These tests use the page as a person does. Those of cmd/troupe end and stop processes under it.

// watch opens the page that the first node of a new cluster serves.
func watch(t *testing.T, nodes int, configure ...func(*natsbus.Config)) (*browser.Tab, *troupetest.Cluster) {
	t.Parallel()
	return watchAlone(t, nodes, configure...)
}

func watchAlone(t *testing.T, nodes int, configure ...func(*natsbus.Config)) (*browser.Tab, *troupetest.Cluster) {
	b, c := browser.New(t), troupetest.NewCluster(t, nodes, append(configure, calm)...)
	_, url := serve(t, c.System(0))
	b.Open(url)
	return b, c
}

// photograph saves a picture if -screenshots asks for them. It changes the window's size.
func photograph(t *testing.T, b *browser.Tab, width int, scheme string) {
	if *screenshots != "" {
		b.Screenshot(filepath.Join(*screenshots, t.Name()+".png"), width, scheme)
	}
}

// refresh waits until the page has taken another picture.
func refresh(b *browser.Tab) {
	b.Await(fmt.Sprint("taken > ", browser.Evaluate[int64](b, "taken")))
}

func expect[T comparable](t *testing.T, b *browser.Tab, expression string, want T) {
	t.Helper()
	if got := browser.Evaluate[T](b, expression); got != want {
		t.Errorf("%s is %v, want %v", expression, got, want)
	}
}

// straggle keeps the ranks that divide by every from a barrier. The even and the odd have a communicator each.
func straggle(every int) func(context.Context, *topology.Comm) error {
	return func(ctx context.Context, world *topology.Comm) error {
		half, err := world.Split(ctx, world.Rank()%2, 0)
		if err != nil {
			return err
		}
		defer half.Free()
		if world.Rank() > 0 && world.Rank()%every == 0 {
			<-ctx.Done()
		}
		return collectives.Barrier(ctx, world)
	}
}

func TestPagePutsTroubleFirst(t *testing.T) {
	b, c := watch(t, 1)
	var pools []*actor.Pool[*Indexer]
	for i := range 20 {
		pools = append(pools, spawn(t, c.System(0), 2, actor.Name(fmt.Sprintf("p%02d", i)), actor.Supervise(actor.Policy{}), actor.Mailbox(1, actor.Block)))
	}
	b.Shows("#tabs", "p00", "and 8 more under Pools")
	fill(t, pools[15], 0, 1)
	_ = actor.Do(t.Context(), pools[18].Rank(1), (*Indexer).Panic, secret)
	b.Shows("#tabs", "pool p18 failed pool p15 pool p00")
	b.Shows("#pools tr", "p18 failed")
	b.Shows("#pools tr + tr", "p15 full")
	expect(t, b, "document.querySelector('#tabs .corner').ariaLabel", "full")
	b.Shows("#subject", "pool p00") // what is being read stays
	b.Reload()
	b.Shows("#why", "rank 1 will not be restarted")
	photograph(t, b, 1200, "light")
}

func TestPageDrawsInterleavedCommunicatorsAsHalves(t *testing.T) {
	b, c := watchAlone(t, 1)         // with so many goroutines, other tests would get no source lines
	size := testkit.Size(1500, 5000) // either way, several ranks share a pixel
	startJob(t, c, "halves", 1, size, straggle(size-1))
	b.Await("model?.groups[0]?.comms.length === 3 && model.groups[0].comms.every(c => c.ranks.length === 1 || c.ranks.length === c.size)")
	const percentFilled = `[...document.querySelectorAll('#comms canvas')].map(canvas => {
		const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
		return Math.round(data.filter((red, i) => i % 4 === 0 && red < 128 && data[i + 3] > 0).length / (data.length / 4) * 10) * 10;
	}).join()`
	expect(t, b, percentFilled, "100,50,50")
	photograph(t, b, 1200, "light")
}

func TestPageKeepsClicksFocusAndSelection(t *testing.T) {
	b, c := watch(t, 1)
	startJob(t, c, t.Name(), 1, 8, straggle(5))
	b.Shows("#why", "straggler", "s in barrier")
	pools := map[string]*actor.Pool[*Indexer]{}
	for _, name := range []string{"a", "b"} {
		pools[name] = spawn(t, c.System(0), 2, actor.Name(name))
	}
	b.Shows("#tabs", "pool a pool b")

	const line = "#why li:first-child > span"
	b.Drag(b.Corner(line).Add(1, 8), b.Corner(line).Add(1000, 8), func() {})
	before := b.Text(line)
	b.Await(fmt.Sprintf("document.querySelector(%q).innerText !== %q", line, before))
	expect(t, b, fmt.Sprintf("getSelection().toString().trim() === document.querySelector(%q).innerText", line), true)
	expect(t, b, "pinned", any(nil))

	// Trouble moves a tab to the front.
	b.TabTo(`#tabs [data-show="pool b"]`)
	fill(t, pools["b"], 0, 1)
	b.Shows("#tabs", "pool b pool a")
	expect(t, b, "document.activeElement.dataset.show", "pool b")

	for depth, name := range []string{"a", "b"} {
		row := b.Middle(fmt.Sprintf(`#pools [data-show="pool %s"] td:nth-child(5)`, name))
		b.Drag(row, row, func() {
			browser.Evaluate[any](b, fmt.Sprintf("model.groups.forEach(g => g.mailbox += %d), show()", depth+1))
		})
		b.Shows("#subject", "pool "+name)
	}
}

// faded says which ranks of a small grid are not lit.
const faded = `(() => {
	const pen = $('grid').getContext('2d'), pitch = $('grid').width / grid.shape.columns;
	const alpha = i => pen.getImageData((i % grid.shape.columns + 0.5) * pitch, (Math.floor(i / grid.shape.columns) + 0.2) * pitch, 1, 1).data[3];
	return onShow.ranks.rank.filter(i => alpha(i) < 128).join();
})()`

func TestPageWorksByKeyboard(t *testing.T) {
	b, c := watch(t, 2)
	startJob(t, c, t.Name(), 2, 8, straggle(3))
	b.Shows("#why", "ranks 0-2, 4-5, 7 have waited", "straggler ranks 3, 6")
	b.TabTo(`#why button[aria-label^="straggler"]`)
	expect(t, b, faded, "0,1,2,4,5,7")
	b.TabTo("#grid")
	expect(t, b, faded, "")
	for _, step := range [][2]string{{"End", "7"}, {"Home", "0"}, {"n", "3"}, {"n", "6"}, {"n", "3"}, {"p", "6"}, {"ArrowLeft", "5"}} {
		b.Press(step[0])
		b.Shows("#rank-detail", "rank "+step[1]+" on")
	}
	b.TabTo("#go-to")
	b.Press("2")
	b.Shows("#rank-detail", "rank 2 on")

	b.TabTo("#comms tr:last-child button")
	b.Press("Enter")
	b.TabTo("#matrix")
	refresh(b)
	expect(t, b, faded, "0,2,4,6")
	b.Shows("#comm-detail", "world/split1 has ranks 1, 3, 5, 7")
	b.Press("Home", "ArrowDown")
	b.Shows("#flow-detail", "from node1 to node0")
	photograph(t, b, 1200, "dark")
	b.Press("Escape")
	expect(t, b, faded, "")
}

func TestPageWorksByTouch(t *testing.T) {
	b, c := watch(t, 2)
	b.Emulate(390, 1800, "light")
	startJob(t, c, t.Name(), 2, 8, straggle(3))
	b.Shows("#why", "ranks 0-2, 4-5, 7 have waited", "straggler ranks 3, 6", "(viewer_test.go")
	b.Await("model.groups[0].why.every(f => f.text.includes('viewer_test.go'))") // so nothing moves any more
	b.Tap(b.Middle("#why li:last-child > span"))
	b.Await(faded + " === '0,1,2,4,5,7'")
	b.Tap(b.Corner("#grid").Add(10, 10))
	b.Shows("#rank-detail", "rank 0 on")
	for _, rank := range []string{"3", "6"} {
		b.Tap(b.Middle("#next"))
		b.Shows("#rank-detail", "rank "+rank+" on")
	}
	b.Tap(b.Corner("#matrix").Add(150, 40))
	b.Shows("#flow-detail", "from node0 to node1")
	expect(t, b, "document.querySelectorAll('[title]').length", 0) // only a mouse can read those
	photograph(t, b, 390, "light")
	b.Tap(b.Middle("#why li:last-child > span"))
	b.Await(faded + " === ''")
}

// Meet keeps rank 1 from a barrier.
func (*Indexer) Meet(ctx context.Context, _ int) (int, error) {
	world, err := topology.World(ctx)
	if err != nil || world.Rank() == 1 {
		<-ctx.Done()
		return 0, err
	}
	return 0, collectives.Barrier(ctx, world)
}

func TestPageStaysOnAPoolThroughCallsAndReloads(t *testing.T) {
	b, c := watch(t, 1)
	spawn(t, c.System(0), 1, actor.Name("a"))
	pool := spawn(t, c.System(0), 3, actor.Name("b"))
	b.Shows("#tabs", "pool a pool b")
	b.Click(b.Middle(`#tabs [data-show="pool b"]`))
	b.Click(b.Middle("#by-rank"))

	ctx, cancel := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	asking.Go(func() { _, _ = actor.AskTogether(ctx, pool, (*Indexer).Meet, 0) })
	t.Cleanup(asking.Wait)
	defer cancel()
	b.Shows("#why", "ranks 0, 2 have waited", "straggler rank 1")
	b.Shows("#legend", "2 collective 1 running")
	stays := func() {
		t.Helper()
		b.Shows("#subject", "pool b, 3 ranks")
		b.Shows("#totals", "4 ranks")
		b.Shows("#flow-detail", "in the AskTogether under way")
		expect(t, b, "document.querySelectorAll('#tabs button').length", 2)
	}
	stays()
	cancel()
	b.Shows("#why", "no message waits")
	stays()
	b.Reload()
	stays()
}

func TestPageOutlivesAJobUnderThePointer(t *testing.T) {
	testkit.Slow(t)
	b, c := watch(t, 1)
	for _, under := range []string{"#grid", "#why li", "#comms tr", "#matrix"} {
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = topology.Run(ctx, c.System(0), 16, straggle(5), topology.Across("brief", 1)) })
		t.Cleanup(running.Wait)
		b.Shows("#why", "straggler")
		expect(t, b, "$('notices').innerText", "")
		browser.Evaluate[any](b, "$('grid').focus()")
		at := b.Corner(under).Add(50, 20)
		b.Hover(at)
		cancel()
		b.Shows("#empty", "No job or pool is running.")
		b.Shows("#notices", "Job brief has ended")
		b.Hover(at.Add(1, 1))
		b.Press("ArrowRight", "n", "Escape")
		b.Hover(browser.Point{})
	}
}

func TestPageSaysWhenAPoolsOnlyHostIsSilent(t *testing.T) {
	b, c := watch(t, 2)
	_, err := actor.SpawnPool(t.Context(), c.System(1), 2, func(context.Context) (*Indexer, error) { return new(Indexer), nil })
	check(t, err)
	b.Shows("#subject", "2 ranks on 1 node")
	heal := c.Cut(1)
	b.Shows("#notices", "Node node1 does not answer")
	b.Shows("#empty", "on the nodes that answer")
	if text := b.Text("#notices"); strings.Contains(text, "has ended") {
		t.Errorf("the page says: %s", text)
	}
	heal()
	b.Shows("#subject", "2 ranks on 1 node")
}

// misplaced finds the texts in which a digit or a Latin letter is drawn to the left of the last
// right-to-left letter before it on its line, or a comma is.
const misplaced = `[...document.querySelectorAll('#totals, #subject, #tabs button, #why li > span, .detail, td')].filter(element => {
	const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
	for (let last; texts.nextNode();) {
		for (let i = 0; i < texts.currentNode.length; i++) {
			range.setStart(texts.currentNode, i), range.setEnd(texts.currentNode, i + 1);
			const box = range.getBoundingClientRect();
			if (/\p{Script=Hebrew}/u.test(range)) last = box;
			else if (/[\w,]/.test(range) && last && Math.abs(box.y - last.y) < 5 && box.x < last.x) return true;
		}
	}
}).map(element => element.innerText).join('\n')`

func TestPageKeepsRightToLeftNamesToThemselves(t *testing.T) {
	names := []string{"צומת", "שרת"}
	b, c := watch(t, 2, func(cfg *natsbus.Config) { cfg.Namespace, cfg.Node, names = "מרחב", names[0], names[1:] })
	startJob(t, c, "עבודה", 2, 8, straggle(3))
	b.Shows("#why", "straggler")
	fill(t, spawn(t, c.System(0), 1, actor.Name("\u202eloop")), 0, 1)
	b.Shows("#pools", `"\u202eloop" busy`)
	b.Shows("#why", "still running on nodes צומת, שרת (viewer_test.go")
	b.Click(b.Corner("#grid").Add(10, 10))
	b.Click(b.Corner("#matrix").Add(150, 40))
	b.Shows("#rank-detail", "rank 0 on צומת")
	expect(t, b, misplaced, "")
	photograph(t, b, 1200, "light")
}

func TestPageCountsWhatThereIs(t *testing.T) {
	b, c := watch(t, 1)
	b.Shows("#empty", "No job or pool is running")
	expect(t, b, "$('totals').innerText", "namespace troupe · 1 node")
	spawn(t, c.System(0), 3)
	b.Shows("#totals", "1 node · 3 ranks · 3 actors")
	b.Shows("#nodes", "s 3 3 ")
}

// faint finds the texts whose contrast is below the 4.5 that WCAG asks for.
const faint = `(() => {
	const pen = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true});
	const luminance = colours => {
		for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(v => (v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const behind = e => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
	const pairs = [...document.body.querySelectorAll('*')].filter(e => e.checkVisibility() && [...e.childNodes].some(n => n instanceof Text && n.data.trim()))
		.map(e => [e.innerText, behind(e), getComputedStyle(e).color]);
	for (const state of 'running collective recv send window finished failed silent idle full starting stopping'.split(' ')) {
		pen.fillStyle = cssColour(state);
		pairs.push(['a tile that is ' + state, [pen.fillStyle], inkOn(pen.fillStyle)]);
	}
	return pairs.map(([text, back, ink]) => [text, Math.exp(Math.abs(Math.log(luminance(back) / luminance([ink]))))])
		.filter(([, contrast]) => contrast < 4.5).join('\n');
})()`

func TestPageHasEnoughContrast(t *testing.T) {
	b, c := watch(t, 1)
	startJob(t, c, t.Name(), 1, 4, func(ctx context.Context, world *topology.Comm) error {
		_, _, err := topology.Recv[int](ctx, world, world.Rank()^1, 0)
		return errors.Join(err, ctx.Err())
	})
	b.Shows("#why", "wait", "cycle")
	fill(t, spawn(t, c.System(0), 1), 0, 1)
	b.Shows("#pools", "busy")
	b.Hover(b.Middle("#why li"))
	for _, state := range []string{"live", "old"} {
		for _, scheme := range []string{"light", "dark"} {
			b.Emulate(1280, 1100, scheme)
			expect(t, b, faint, "")
		}
		if state == "live" {
			defer c.Cut(0)()
			b.Shows("#notices", "Nobody answers")
		}
	}
	photograph(t, b, 1200, "light")
}
