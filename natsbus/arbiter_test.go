package natsbus_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

// contest has all nodes propose their names at once, and returns the winner, on whom they must agree.
func contest(t *testing.T, nodes []*node, key string) string {
	t.Helper()
	got, errs := make([]string, len(nodes)), make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() {
			value, err := n.Decide(t.Context(), key, []byte(n.Self().Name))
			got[i], errs[i] = string(value), err
		})
	}
	wg.Wait()
	check(t, errors.Join(errs...))
	if len(slices.Compact(slices.Clone(got))) != 1 || got[0] == "" {
		t.Fatalf("the decisions on %q are %q", key, got)
	}
	return got[0]
}

func TestDecisionsAreUniqueThroughElections(t *testing.T) {
	t.Parallel()
	servers := natstest.Cluster(t, 3, natstest.JetStream(t))
	var nodes []*node
	for i := range 6 {
		nodes = append(nodes, start(t, servers[i%3], natsbus.Config{}))
	}
	// The cluster has no leader yet, and all nodes make the bucket at once.
	first := contest(t, nodes, "first")
	for i := range 50 {
		contest(t, nodes, fmt.Sprint("key ", i))
	}

	stream := must(must(jetstream.New(nodes[0].Conn())).Stream(t.Context(), "KV_"+nodes[0].Bucket())).CachedInfo()
	if stream.Config.Replicas != 3 {
		t.Errorf("the bucket has %d replicas", stream.Config.Replicas)
	}
	servers[slices.IndexFunc(servers, func(s *natsserver.Server) bool { return s.JetStreamIsStreamLeader("$G", stream.Config.Name) })].Shutdown()
	contest(t, nodes, "after")
	if again := contest(t, nodes, "first"); again != first {
		t.Errorf("%s won, and then %s", first, again)
	}
}

func TestASmallClusterGetsFewerReplicas(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	a := start(t, natstest.Cluster(t, 2, natstest.JetStream(t))[0], natsbus.Config{})
	contest(t, []*node{a}, "key")
	if !a.logged("too few servers") {
		t.Error("no warning")
	}
}

func TestKeysAndNamespacesAreAnyText(t *testing.T) {
	s := natstest.Server(t, natstest.JetStream(t))
	keys := []string{"", "a", "A", "a.b", "a.*", "a.>", "a=2Eb", "é \r\n", strings.Repeat("k", 5000), strings.Repeat("k", 5001)}
	for _, namespace := range []string{"a", "A", "a.b", strings.Repeat("/", 256)} {
		a := start(t, s, natsbus.Config{Namespace: namespace})
		for _, key := range keys {
			if got := string(must(a.Decide(t.Context(), key, []byte(namespace+key)))); got != namespace+key {
				t.Errorf("%.20q in %.20q was taken by %.20q", key, namespace, got)
			}
		}
	}
}

func TestForgetFreesOneKey(t *testing.T) {
	a := start(t, natstest.Server(t, natstest.JetStream(t)), natsbus.Config{})
	decide := func(key, proposal, want string) {
		t.Helper()
		if got := must(a.Decide(t.Context(), key, []byte(proposal))); string(got) != want || got == nil {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
	check(t, a.Forget(t.Context(), "x"))
	decide("x", "1", "1")
	decide("y", "", "")
	check(t, a.Forget(t.Context(), "x"))
	decide("x", "2", "2")
	decide("y", "2", "")

	// The bucket is one that NATS's tools can work on.
	kv := must(must(jetstream.New(a.Conn())).KeyValue(t.Context(), a.Bucket()))
	check(t, kv.Delete(t.Context(), "x"))
	decide("x", "3", "3")
	must(kv.Put(t.Context(), "x", []byte("\x02 from a later release")))
	_, err := a.Decide(t.Context(), "x", nil)
	wantText(t, err, "format 2")
	if _, err := a.Decide(t.Context(), "z", make([]byte, 1<<20)); !errors.Is(err, natsbus.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestSwapLosesNoUpdate(t *testing.T) {
	s := natstest.Server(t, natstest.JetStream(t))
	var wg sync.WaitGroup
	for range 4 {
		a := start(t, s, natsbus.Config{})
		wg.Go(func() {
			for done := 0; done < 25; {
				value, revision, err := a.Load(t.Context(), "counter")
				n, _ := strconv.Atoi(string(value)) // nothing counts as 0
				if err == nil {
					_, err = a.CompareAndSwap(t.Context(), "counter", revision, []byte(strconv.Itoa(n+1)))
				}
				if err == nil {
					done++
				} else if !errors.Is(err, natsbus.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	if value, _, err := start(t, s, natsbus.Config{}).Load(t.Context(), "counter"); string(value) != "100" {
		t.Errorf("counted to %s, %v", value, err)
	}
}

func TestSwapKnowsItsOwnWriteWhenTheAnswerIsLost(t *testing.T) {
	t.Parallel()
	s := natstest.Server(t, natstest.JetStream(t))
	proxy := natstest.NewProxy(t, natstest.Addr(s))
	a, spy := start(t, proxy, natsbus.Config{}), natstest.Connect(t, s)
	revision := must(a.CompareAndSwap(t.Context(), "key", 0, nil))

	// The first attempt is held up until it has timed out, and is stored after all.
	writes := must(spy.SubscribeSync("$KV.>"))
	check(t, spy.Flush())
	proxy.Stall()
	time.AfterFunc(700*time.Millisecond, proxy.Heal)
	swapped := must(a.CompareAndSwap(t.Context(), "key", revision, []byte("mine")))
	value, current, err := a.Load(t.Context(), "key")
	if string(value) != "mine" || current != swapped || swapped != revision+1 {
		t.Errorf("swapped to revision %d, and found %q at %d, %v", swapped, value, current, err)
	}
	must(writes.NextMsg(time.Minute))
}

func TestAVanishedBucketIsMadeAgainWithAWarning(t *testing.T) {
	a := start(t, natstest.Server(t, natstest.JetStream(t)), natsbus.Config{})
	contest(t, []*node{a}, "key")
	check(t, must(jetstream.New(a.Conn())).DeleteKeyValue(t.Context(), a.Bucket()))
	contest(t, []*node{a}, "key")
	if !a.logged("vanished") {
		t.Error("no warning")
	}
}

// After an election a bucket may take writes again while a question about it is still unanswered.
func TestWritesResumeWhileTheAPIIsSilent(t *testing.T) {
	t.Parallel()
	s := natstest.Server(t, natstest.JetStream(t))
	a, account := start(t, s, natsbus.Config{}), s.GlobalAccount()
	first, err := a.CompareAndSwap(t.Context(), "key", 0, []byte("first"))
	check(t, err)
	questions := must(a.Conn().SubscribeSync("unanswered.>"))
	check(t, a.Conn().Flush())
	check(t, account.AddMapping("$JS.API.STREAM.INFO.>", "unanswered.>"))
	check(t, account.AddMapping("$KV.>", "leaderless.>"))

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	swapped := make(chan error, 1)
	go func() {
		_, err := a.CompareAndSwap(ctx, "key", first, []byte("second"))
		swapped <- err
	}()
	must(questions.NextMsgWithContext(ctx))
	account.RemoveMapping("$KV.>")
	check(t, <-swapped)
}

func TestFirstCallsAtOnceDoNotTakeTheBucketForVanished(t *testing.T) {
	a := start(t, natstest.Server(t, natstest.JetStream(t)), natsbus.Config{})
	contest(t, slices.Repeat([]*node{a}, 16), "key")
	if a.logged("vanished") {
		t.Error("a warning")
	}
}

func TestAnUnfitBucketIsRefused(t *testing.T) {
	a := start(t, natstest.Server(t, natstest.JetStream(t)), natsbus.Config{})
	must(must(jetstream.New(a.Conn())).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: a.Bucket(), Storage: jetstream.MemoryStorage}))
	_, err := a.Decide(t.Context(), "key", nil)
	wantText(t, err, "file storage")
}

func TestWithoutJetStreamOnlyTheArbiterFails(t *testing.T) {
	t.Parallel()
	for _, s := range []*natsserver.Server{natstest.Server(t), natstest.Cluster(t, 2)[0]} {
		a := start(t, s, natsbus.Config{})
		_, err := a.Decide(t.Context(), "key", nil)
		if wantText(t, err, "-js"); !errors.Is(err, natsbus.ErrNoJetStream) {
			t.Errorf("got %v", err)
		}
		exchange(t, a, a)
	}
}

func TestCompareAndForgetSparesALaterWrite(t *testing.T) {
	n := start(t, natstest.Server(t, natstest.JetStream(t)), natsbus.Config{})
	ctx := t.Context()
	_, err := n.CompareAndSwap(ctx, "other", 0, []byte("kept"))
	check(t, err)
	first, err := n.CompareAndSwap(ctx, "key", 0, []byte("first"))
	check(t, err)
	second, err := n.CompareAndSwap(ctx, "key", first, []byte("second"))
	check(t, err)
	for _, c := range []struct {
		revision uint64
		left     string
	}{{0, "second"}, {first, "second"}, {second, ""}} {
		check(t, n.CompareAndForget(ctx, "key", c.revision))
		value, _, err := n.Load(ctx, "key")
		other, _, otherErr := n.Load(ctx, "other")
		if check(t, errors.Join(err, otherErr)); string(value) != c.left || string(other) != "kept" {
			t.Errorf("forgetting revision %d left %q and %q", c.revision, value, other)
		}
	}
}
