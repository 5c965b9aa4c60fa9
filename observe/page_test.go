//go:build unix

package observe_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/browser"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/observe"
	"github.com/troupe/troupe/topology"
)

var screenshots = flag.String("screenshots", "", "save pictures of the page in this `folder`")

// serve mounts the page deep in a mux, and returns its address.
func serve(t *testing.T, sys *actor.System) (*httptest.Server, string) {
	mux := http.NewServeMux()
	mux.Handle("/debug/troupe", observe.Handler(sys))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server, server.URL + "/debug/troupe"
}

func TestPageShowsALiveJob(t *testing.T) {
	t.Parallel()
	const markup = "<img src=x onerror=alert(1)>"
	b, c := browser.New(t), troupetest.NewCluster(t, 3, calm)
	server, url := serve(t, c.System(2))
	b.Open(url)
	b.Shows("#empty", "No job or pool is running")

	goOn := make(chan struct{})
	startJob(t, c, "<b>solve</b>", 2, 8, func(ctx context.Context, world *topology.Comm) error {
		half, err := world.Split(ctx, world.Rank()/4, 0)
		if err != nil {
			return err
		}
		defer half.Free()
		switch world.Rank() {
		case 0:
			err = topology.Send(ctx, world, 5, 8, secret)
		case 5:
			select {
			case <-goOn:
			case <-ctx.Done():
			}
			_, _, err = topology.Recv[string](ctx, world, 0, 7)
		}
		return errors.Join(err, collectives.Barrier(ctx, world))
	})
	b.Shows("#why", "ranks 0-4, 6-7 have waited", "in barrier on world (page_test.go:", "straggler rank 5 waits for no rank, and is still running on node node1 (page_test.go:")
	b.Shows("#legend", "7 collective", "1 running")
	close(goOn)
	b.Shows("#why", "its mailbox holds 1 message from rank 0, with tag 8", "cycle rank 0 waits for rank 5, which waits for rank 0")
	b.Shows("#comms", "world 8 1", "├ split1 4 0", "└ split1 4 0")
	b.Shows("#subject", "job <b>solve</b>, 8 ranks on 2 nodes")

	b.Hover(b.Corner("#grid").Add(10, 10))
	b.Shows("#rank-detail", "rank 0 on node0", "in barrier on world")
	b.Shows("#flow-detail", "in 1 message by Send")
	b.Click(b.Middle("#by-node"))
	b.Shows("#flow-detail", "of all kinds")

	pool := spawn(t, c.System(0), 3, actor.Name(markup), actor.Mailbox(4, actor.Block))
	_ = actor.Do(t.Context(), pool.Rank(0), (*Indexer).Panic, secret)
	fill(t, pool, 1, 4)
	b.Shows("#pools", markup+" full 3 1 4")
	b.Click(b.Middle("#pools button"))
	b.Shows("#subject", "pool "+markup)
	b.Shows("#why", "no room for another message to rank 1")
	if n := browser.Evaluate[int](b, "document.images.length"); n != 0 {
		t.Errorf("a name has become %d images", n)
	}

	heal := c.Cut(1)
	b.Click(b.Middle(`#tabs [data-show^="job"]`))
	b.Shows("#nodes", "node1 silent 4")
	b.Shows("#legend", "4 collective", "4 silent")
	heal()

	if text := browser.Evaluate[string](b, "JSON.stringify(model)"); !strings.Contains(text, "node0") || strings.Contains(text, secret) {
		t.Errorf("the page's data is missing, or holds a message: %s", text)
	}
	for _, request := range b.Requests {
		if !strings.HasPrefix(request, url) && !strings.HasPrefix(request, "data:") {
			t.Errorf("the page has loaded %s", request)
		}
	}
	b.Emulate(360, 700, "dark")
	if width := browser.Evaluate[int](b, "document.documentElement.scrollWidth"); width > 360 || b.Logged != nil {
		t.Errorf("the page is %d pixels wide in a window of 360; its complaints: %s", width, b.Logged)
	}
	server.Close()
	b.Shows("#status", "disconnected")
	b.Shows("#notices", "serves this page does not answer", "The picture below is old")
}

func TestPageIsNotLiveOnceItsLoginHasExpired(t *testing.T) {
	t.Parallel()
	b, page := browser.New(t), observe.Handler(troupetest.NewCluster(t, 1, calm).System(0))
	var expired atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if expired.Load() {
			http.Error(w, `{"error": "log in again"}`, http.StatusUnauthorized)
		} else {
			page.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	b.Open(server.URL)
	b.Shows("#status", "live")
	expired.Store(true)
	b.Shows("body.old #notices", "HTTP status 401", "The picture below is old")
	expired.Store(false)
	b.Shows("#status", "live")
}

func TestPageStaysSmallAtTenThousandRanks(t *testing.T) {
	testkit.OnlyFull(t, "it has too many ranks for the race detector")
	const size = 10_000
	b, c := browser.New(t), troupetest.NewCluster(t, 2, calm)
	startJob(t, c, "big", 2, size, func(ctx context.Context, world *topology.Comm) error {
		rank := world.Rank()
		err := topology.Send(ctx, world, (rank+size/10)%size, 0, rank)
		if rank == 7777 {
			_, _, err = topology.Recv[int](ctx, world, 0, 1)
		}
		return errors.Join(err, collectives.Barrier(ctx, world))
	})
	_, url := serve(t, c.System(0))
	b.Open(url)
	b.Shows("#why", "ranks 0-7776, 7778-9999 have waited", "cycle rank 0 waits for rank 7777")
	b.Shows("#flow-detail", "10,000 messages")
	elements, data := browser.Evaluate[int](b, "document.querySelectorAll('*').length"), browser.Evaluate[int](b, "JSON.stringify(model).length")
	if elements > 300 || data > 25*size {
		t.Errorf("the page has %d elements, and its data %d bytes", elements, data)
	}
	t.Logf("%d elements, %d bytes of data, drawn in %.0f ms", elements, data,
		browser.Evaluate[float64](b, "Math.min(...[1, 2, 3, 4, 5].map(() => { const t = performance.now(); show(); return performance.now() - t }))"))
	if *screenshots != "" {
		b.Screenshot(filepath.Join(*screenshots, "large.png"), 1280, "light")
	}
}

func TestPageIsReadOnly(t *testing.T) {
	server, url := serve(t, troupetest.NewCluster(t, 1, calm).System(0))
	response, err := server.Client().Post(url+"?data", "text/plain", nil)
	check(t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusMethodNotAllowed {
		t.Errorf("a POST got %s: %s", response.Status, body)
	}
}

// TestScreenshots makes the pictures of the documentation.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("give -screenshots a folder")
	}
	b, c := browser.New(t), troupetest.NewCluster(t, 4, calm)
	startJob(t, c, "solve", 4, 64, solve)
	pool := spawn(t, c.System(0), 16, actor.Name("indexer"), actor.Mailbox(100, actor.Block))
	for rank, depth := range []int{12, 31, 0, 8, 54, 22, 0, 5, 78, 40, 16, 0, 27, 63, 9, 35} {
		fill(t, pool, rank, depth)
	}
	_, url := serve(t, c.System(0))
	b.Open(url + "#show=job+solve")
	b.Shows("#why", "cycle")
	b.Await(`/waited 1\ds/.test($("why").innerText)`)
	browser.Evaluate[any](b, "grid.pick(21), $('links-card').style.display = 'none'")
	for name, width := range map[string]int{"wide": 1200, "narrow": 390} {
		for _, scheme := range []string{"light", "dark"} {
			b.Screenshot(filepath.Join(*screenshots, name+"-"+scheme+".png"), width, scheme)
		}
	}
}
