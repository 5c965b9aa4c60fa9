package embedded_test

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A cluster is nodes whose servers have routes to each other.
type cluster struct {
	t       *testing.T
	configs []embedded.Config
	nodes   []*embedded.Node
}

// newCluster starts nothing yet. With a folder, each node has a store in it.
func newCluster(t *testing.T, size int, folder string) *cluster {
	c := &cluster{t: t, nodes: make([]*embedded.Node, size)}
	var routes []string
	for range size {
		routes = append(routes, testkit.FreeAddress(t))
	}
	for i, route := range routes {
		cfg := embedded.Config{ClusterListen: route, Routes: routes, Bus: natsbus.Config{Logger: slog.New(slog.DiscardHandler)}}
		if folder != "" {
			cfg.StoreDir = filepath.Join(folder, fmt.Sprint("cluster", i))
		}
		c.configs = append(c.configs, cfg)
	}
	return c
}

func (c *cluster) start(nodes ...int) {
	for _, i := range nodes {
		c.nodes[i] = start(c.t, c.configs[i])
	}
}

func (c *cluster) stop(nodes ...int) {
	for _, i := range nodes {
		check(c.t, c.nodes[i].Close(c.t.Context()))
	}
}

func decide(t *testing.T, n *embedded.Node, key, proposal, want string) {
	t.Helper()
	if got, err := n.System().Bus().Decide(t.Context(), key, []byte(proposal)); string(got) != want {
		t.Fatalf("%s is %q, want %q: %v", key, got, want, err)
	}
}

// holders returns the nodes that have an up-to-date replica of the bucket, the leader last, if there are three.
func (c *cluster) holders(asker int) (holders []int) {
	js, err := jetstream.New(c.nodes[asker].Conn())
	check(c.t, err)
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
	defer cancel()
	s, err := js.Stream(ctx, "KV_troupe-troupe")
	if err != nil {
		return nil
	}
	info := s.CachedInfo().Cluster
	for _, r := range append(info.Replicas, &jetstream.PeerInfo{Name: info.Leader, Current: true}) {
		i := slices.IndexFunc(c.nodes, func(n *embedded.Node) bool { return n.Conn().ConnectedServerName() == r.Name })
		if i < 0 || !r.Current {
			time.Sleep(50 * time.Millisecond) // the caller polls
			return nil
		}
		holders = append(holders, i)
	}
	return holders
}

func (c *cluster) awaitHolders(asker int) (holders []int) {
	c.t.Helper()
	natstest.Eventually(c.t, "three replicas", func() bool { holders = c.holders(asker); return len(holders) == 3 })
	return holders
}

func TestClusterOutlivesRestarts(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	for name, folder := range map[string]string{"temporary": "", "stored": t.TempDir()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3, folder)
			c.start(0, 1, 2)
			decide(t, c.nodes[0], "key", "first", "first")
			for i := range c.nodes {
				c.stop(i)
				c.start(i)
				decide(t, c.nodes[i], "key", "later", "first")
			}
			if folder != "" {
				c.stop(0, 1, 2)
				c.start(0, 1, 2)
				decide(t, c.nodes[0], "key", "later", "first")
			}
		})
	}
}

func TestAMemberNamesTheRoutesThatItWaitsFor(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	c := newCluster(t, 3, t.TempDir())
	log, warning := testkit.FirstWarning()
	c.configs[0].Bus.Logger = log
	routes := c.configs[0].Routes
	c.start(0, 1)
	select {
	case line := <-warning:
		if !strings.Contains(line, "routes=["+routes[2]+"]") || !strings.Contains(line, "needs all its members") {
			t.Errorf("it logged %s", line)
		}
	case <-time.After(time.Minute):
		t.Fatal("it logged nothing")
	}

	want := "cannot reach " + routes[2] + " of Routes"
	soon, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := c.nodes[0].System().Bus().Decide(soon, "key", []byte("early"))
	wantText(t, err, want)
	soon, cancel = context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err = actor.SpawnKeyed(soon, c.nodes[0].System(), 1, func(context.Context, string) (*alarm, error) { return new(alarm), nil },
		actor.Name("alarms"), actor.Durable())
	wantText(t, err, want)

	c.start(2)
	decide(t, c.nodes[0], "key", "first", "first")
}

func TestAReplicaThatStaysDeadIsReplaced(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	c := newCluster(t, 5, "")
	c.start(0, 1, 2, 3, 4)
	decide(t, c.nodes[0], "key", "first", "first")
	first := c.awaitHolders(0)
	c.stop(first[2])
	c.awaitHolders(first[0])
	c.stop(first[1])
	decide(t, c.nodes[first[0]], "key", "later", "first")
	decide(t, c.nodes[first[0]], "other", "later", "later")
}

func TestABucketMadeOnTooFewServersGrows(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	c := newCluster(t, 3, "")
	c.configs[0].Routes, c.configs[1].Routes = c.configs[0].Routes[:2], c.configs[0].Routes[:2]
	c.start(0, 1)
	decide(t, c.nodes[0], "key", "first", "first")
	c.start(2)
	c.awaitHolders(0)
}

type epochs struct{}

func (*epochs) Epoch(ctx context.Context, _ int) (uint64, error) { return actor.Epoch(ctx), nil }

func spawnEpochs(ctx context.Context, n *embedded.Node) (*actor.Pool[*epochs], error) {
	return actor.SpawnPool(ctx, n.System(), 2, func(context.Context) (*epochs, error) { return &epochs{}, nil }, actor.Name("left"))
}

func TestMembersThatCloseTogetherAllLeaveTheirPool(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, "")
	for i := range c.configs {
		// On a busy machine the election after the first has closed may outlast the usual lease.
		c.configs[i].Bus.DeadAfter = time.Minute
	}
	c.start(0, 1, 2)
	for i, n := range c.nodes {
		pool, err := spawnEpochs(t.Context(), n)
		check(t, err)
		check(t, pool.WaitHosts(t.Context(), i+1))
	}
	var wg sync.WaitGroup
	for _, n := range c.nodes {
		wg.Go(func() {
			if err := n.Close(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

// oldStores unpacks what the first release wrote: the store of a single server, and those of a cluster
// of three. Each has a key, and a pool whose host crashed while its ranks had the epoch 3.
func oldStores(t *testing.T) string {
	archive, err := zip.OpenReader("testdata/stores.zip")
	check(t, err)
	defer archive.Close()
	dir := t.TempDir()
	check(t, os.CopyFS(dir, archive))
	return dir
}

func expectOldData(t *testing.T, n *embedded.Node) {
	decide(t, n, "key", "new", "from the release")
	pool, err := spawnEpochs(t.Context(), n)
	check(t, err)
	if epoch, err := actor.Ask(t.Context(), pool.Rank(0), (*epochs).Epoch, 0); err != nil || epoch <= 3 {
		t.Errorf("the epoch is %d: %v", epoch, err)
	}
	check(t, pool.Stop(t.Context()))
}

func TestAnOldStoreOpens(t *testing.T) {
	t.Parallel()
	bus := natsbus.Config{DeadAfter: time.Second, Logger: slog.New(slog.DiscardHandler)}
	expectOldData(t, start(t, embedded.Config{StoreDir: filepath.Join(oldStores(t), "single"), Bus: bus}))
}

func TestAnOldClustersStoresOpen(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	c := newCluster(t, 3, oldStores(t))
	for i := range c.configs {
		c.configs[i].Bus.DeadAfter = 5 * time.Second
	}

	// The member that starts last is ahead of the others, and has a stream of the program's own.
	ahead := start(t, embedded.Config{StoreDir: c.configs[2].StoreDir, Bus: c.configs[2].Bus})
	decide(t, ahead, "late", "ahead", "ahead")
	forgotten, err := ahead.System().Bus().CompareAndSwap(t.Context(), "forgotten", 0, nil)
	check(t, errors.Join(err, ahead.System().Bus().Forget(t.Context(), "forgotten")))
	large := make([]byte, 500_000) // several chunks
	rand.Read(large)
	check(t, withBucket(t, ahead, func(b jetstream.KeyValue) error { _, err := b.Put(t.Context(), "large", large); return err }))
	check(t, ahead.Close(t.Context()))

	c.start(0) // a start that is broken off loses nothing
	c.stop(0)
	c.start(0, 1)
	early, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = c.nodes[0].System().Bus().Decide(early, "late", []byte("behind"))
	wantText(t, err, "old stores")
	c.start(2)
	decide(t, c.nodes[0], "late", "behind", "ahead")
	if revision, err := c.nodes[1].System().Bus().CompareAndSwap(t.Context(), "forgotten", 0, nil); err != nil || revision <= forgotten {
		t.Errorf("the revision is %d after %d: %v", revision, forgotten, err)
	}
	c.awaitHolders(0)
	c.stop(2)
	c.start(2)
	expectOldData(t, c.nodes[2])
	check(t, withBucket(t, c.nodes[0], func(b jetstream.KeyValue) error {
		got, err := b.Get(t.Context(), "large")
		if err == nil && !bytes.Equal(got.Value(), large) {
			t.Error("the program's own value has changed")
		}
		return err
	}))
}

// withBucket runs f on a bucket of the program's own, which it makes if need be.
func withBucket(t *testing.T, n *embedded.Node, f func(jetstream.KeyValue) error) error {
	js, err := jetstream.New(n.Conn())
	check(t, err)
	b, err := js.KeyValue(t.Context(), "own")
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		b, err = js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "own"})
	}
	check(t, err)
	return f(b)
}

func TestAStoreIsASingleServersOrAMembers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2, t.TempDir())
	c.start(0)
	c.stop(0)
	_, err := embedded.Start(t.Context(), embedded.Config{StoreDir: c.configs[0].StoreDir})
	wantText(t, err, "that of a cluster's member")

	alone := embedded.Config{StoreDir: c.configs[1].StoreDir}
	n := start(t, alone)
	decide(t, n, "key", "first", "first")
	check(t, n.Close(t.Context()))
	_, err = embedded.Start(t.Context(), c.configs[1])
	wantText(t, err, "a single server's data")
	decide(t, start(t, alone), "key", "later", "first")
}

func TestADamagedStreamIsNamed(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(oldStores(t), "single")
	check(t, os.WriteFile(filepath.Join(dir, "jetstream/$G/streams/KV_troupe-troupe/meta.inf"), nil, 0o600))
	log, logged := testkit.FirstWarning()
	start(t, embedded.Config{StoreDir: dir, Bus: natsbus.Config{Logger: log}})
	if line := <-logged; !strings.Contains(line, "cannot be read") || !strings.Contains(line, "KV_troupe-troupe") {
		t.Errorf("logged %s", line)
	}
}

func TestAStoreHasOneServerAndIsKnownToLast(t *testing.T) {
	cfg := embedded.Config{StoreDir: filepath.Join(t.TempDir(), "new", "folder"), Listen: "127.0.0.1:0"}
	stored := start(t, cfg)
	if _, err := embedded.Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "in use by another server") {
		t.Errorf("got %v", err)
	}
	if stream.Temporary(stored.Conn()) || stream.Temporary(start(t, embedded.Config{URL: stored.URL()}).Conn()) || !stream.Temporary(start(t, embedded.Config{}).Conn()) {
		t.Error("only the node without a store has a temporary one")
	}
}

// A store that is copied while its server runs is what kill -9 would leave.
func TestAForgottenKeyStaysSoThroughACrash(t *testing.T) {
	dir, crashed := t.TempDir(), t.TempDir()
	bus := start(t, embedded.Config{StoreDir: dir}).System().Bus()
	for _, key := range []string{"forget", "compare and forget", "kept"} {
		var revision uint64
		for _, value := range []string{"older", "newer"} {
			var err error
			revision, err = bus.CompareAndSwap(t.Context(), key, revision, []byte(value))
			check(t, err)
		}
		_, err := bus.Decide(t.Context(), key+" neighbour", nil) // keeps the file that has the older value
		check(t, err)
		switch key {
		case "forget":
			check(t, bus.Forget(t.Context(), key))
		case "compare and forget":
			check(t, bus.CompareAndForget(t.Context(), key, revision))
		}
	}
	check(t, os.CopyFS(filepath.Join(crashed, "jetstream"), os.DirFS(filepath.Join(dir, "jetstream"))))
	bus = start(t, embedded.Config{StoreDir: crashed}).System().Bus()
	for key, want := range map[string]string{"forget": "", "compare and forget": "", "kept": "newer"} {
		if got, _, err := bus.Load(t.Context(), key); err != nil || string(got) != want {
			t.Errorf("%s holds %q, %v", key, got, err)
		}
	}
}
