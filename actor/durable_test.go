package actor_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/keystore"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

// A wallet is the durable actor of these tests.
type wallet struct {
	Balance int
	Log     []int
	Padding []byte
	Friend  actor.Ref[*wallet]

	bank *bank `msgpack:"-"`
}

// A bank is a cluster on which a durable set named "wallets" may run.
type bank struct {
	*fleet
	runs, made atomic.Int32
	allergic   atomic.Bool // to posts and reminders of 13
	logged     logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newBank(t *testing.T, nodes int, configure ...func(*natsbus.Config)) *bank {
	b := new(bank)
	b.fleet = newFleet(t, nodes, 4, append(configure, func(cfg *natsbus.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&b.logged, nil)) })...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(b.logged.String())
		}
	})
	return b
}

// inBank runs a test on a fake clock, with no deadline of its own, in each layout that works there. In
// "nodes" the calls of the bank's own methods come from a node that hosts nothing.
func inBank(t *testing.T, nodes int, test func(*bank)) {
	for _, layout := range []string{"memory", "nats", "nodes"} {
		t.Run(layout, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := bankIn(t, layout, nodes)
				b.ctx = t.Context()
				test(b)
			})
		})
	}
}

// inRealBank is inBank on the real clock, which has direct links too.
func inRealBank(t *testing.T, nodes int, test func(*bank)) {
	for _, layout := range []string{"memory", "nats", "nodes", "direct"} {
		t.Run(layout, func(t *testing.T) {
			b := bankIn(t, layout, nodes)
			if layout == "direct" {
				for node := range nodes {
					awaitDirect(b.stage, b.caller, b.cluster.System(node))
				}
			}
			test(b)
		})
	}
}

func bankIn(t *testing.T, layout string, nodes int) *bank {
	apart := layout == "nodes" || layout == "direct"
	if apart {
		nodes++
	}
	b := newBank(t, nodes, func(cfg *natsbus.Config) { cfg.ViaNATS, cfg.Direct = layout == "nats", layout == "direct" })
	if apart {
		b.caller = b.cluster.System(nodes - 1)
	}
	return b
}

// seen returns a Ref as the layout's caller has it.
func (b *bank) seen(ref actor.Ref[*wallet]) actor.Ref[*wallet] {
	if b.caller == nil {
		return ref
	}
	return seenFrom(b.stage, b.caller, ref)
}

func (b *bank) create(context.Context, string) (*wallet, error) {
	b.made.Add(1)
	return &wallet{bank: b}, nil
}

func (b *bank) open(node, shards int, opts ...actor.Option) *actor.Keyed[*wallet] {
	b.Helper()
	set, err := actor.SpawnKeyed(b.ctx, b.cluster.System(node), shards, b.create, append(opts, actor.Name("wallets"), actor.Durable())...)
	b.ok(err)
	return set
}

func (b *bank) stream() jetstream.Stream {
	b.Helper()
	js, err := jetstream.New(b.cluster.System(0).Bus().Conn())
	b.ok(err)
	stream, err := js.Stream(b.ctx, "troupe-troupe_wallets")
	b.ok(err)
	return stream
}

func subjectOf(key string) string {
	return keystore.New(keystore.Config{Namespace: "troupe"}, "wallets").Subject(key)
}

func (b *bank) record(key string) record.Record {
	b.Helper()
	m, err := b.stream().GetLastMsgForSubject(b.ctx, subjectOf(key))
	b.ok(err)
	r, err := record.Decode(m.Data)
	b.ok(err)
	return r
}

func (b *bank) balance(ref actor.Ref[*wallet]) int {
	b.Helper()
	n, err := actor.Ask(b.ctx, b.seen(ref), (*wallet).Add, 0)
	b.ok(err)
	return n
}

func (b *bank) wants(ref actor.Ref[*wallet], balance int) {
	b.Helper()
	if got := b.balance(ref); got != balance {
		b.Fatalf("%v has %d, want %d", ref, got, balance)
	}
}

func (w *wallet) Add(_ context.Context, n int) (int, error) {
	w.bank.runs.Add(1)
	if w.Balance += n; n < 0 {
		return w.Balance, fmt.Errorf("add %d: %w", n, errRefused)
	}
	return w.Balance, nil
}

func (w *wallet) Credit(ctx context.Context, n int) error {
	if w.Log = append(w.Log, n); n == 13 && w.bank.allergic.Load() {
		panic("thirteen")
	}
	_, err := w.Add(ctx, n)
	return err
}

func (w *wallet) Receive(_ context.Context, n int) error {
	w.Balance += n
	return nil
}

func (w *wallet) Get(context.Context, int) (wallet, error) { return *w, nil }

// A receiver is a view of a wallet. A jar is another type, with a method of the same name.
type (
	receiver interface {
		Receive(context.Context, int) error
	}
	jar struct{}
)

func (*jar) Receive(context.Context, int) error { return nil }

type transfer struct {
	To     actor.Ref[*wallet]
	Amount int
}

func (w *wallet) Pay(ctx context.Context, t transfer) error {
	w.Balance -= t.Amount
	return actor.Post(ctx, t.To, (*wallet).Receive, t.Amount)
}

// Do runs the words of a script.
func (w *wallet) Do(ctx context.Context, script string) (err error) {
	for word := range strings.FieldsSeq(script) {
		var n int
		verb, rest, _ := strings.Cut(word, ":")
		_, _ = fmt.Sscan(rest, &n) // not every word has a number
		switch verb {
		case "add":
			w.Balance += n
		case "pad":
			w.Padding = make([]byte, n)
		case "befriend":
			w.Friend = actor.KeyedOf[*wallet](ctx).Key(rest)
		case "post":
			err = actor.Post(ctx, w.Friend, (*wallet).Credit, n)
		case "post-to-jar":
			err = actor.Post(ctx, actor.KeyedOf[*jar](ctx).Key(rest), (*jar).Receive, 1)
		case "post-to-receiver":
			err = actor.Post(ctx, actor.KeyedOf[receiver](ctx).Key(rest), receiver.Receive, 1)
		case "tell":
			err = actor.Tell(ctx, w.Friend, (*wallet).Credit, n)
		case "remind":
			err = actor.Remind(ctx, rest, time.Now().Add(time.Duration(n)*time.Second), (*wallet).Credit, n)
		case "cancel":
			err = actor.CancelReminder(ctx, rest)
		case "save":
			err = actor.Save(ctx)
		case "erase":
			err = actor.Erase(ctx)
		case "wait":
			select {
			case <-ctx.Done():
				err = ctx.Err()
			case <-time.After(time.Duration(n) * time.Second):
			}
		case "refuse":
			err = fmt.Errorf("refused: %w", actor.WithCode(errors.Join(errRefused, &shortfall{n}), 402))
		case "defer":
			actor.Defer[any](ctx)(nil, nil)
		default:
			panic(word)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bank) do(ref actor.Ref[*wallet], script string) error {
	return actor.Do(b.ctx, b.seen(ref), (*wallet).Do, script)
}

func (b *bank) logOf(ref actor.Ref[*wallet]) []int {
	b.Helper()
	w, err := actor.Ask(b.ctx, b.seen(ref), (*wallet).Get, 0)
	b.ok(err)
	return w.Log
}

func TestStateOutlastsItsHosts(t *testing.T) {
	inRealBank(t, 2, func(b *bank) {
		set := b.open(0, 4)
		odd := "a.b *>%\x00\xff" + strings.Repeat("é", 120)
		ann := seenFrom(b.stage, b.cluster.System(1), set.Key("ann"))
		b.ok(b.do(ann, "add:5 befriend:bob"))
		b.ok(actor.Tell(b.ctx, set.Key(odd), (*wallet).Credit, 7))
		_, err := actor.Ask(b.ctx, ann, (*wallet).Add, -1) // an error undoes nothing
		b.fails(err, errRefused)
		b.wants(set.Key("reader"), 0)
		b.wants(set.Key(odd), 7)
		equal(b.stage, keysOf(b.stage, set), odd, "ann", "reader")

		before := b.record("ann").Write
		if b.wants(ann, 4); b.record("ann").Write != before {
			b.Fatal("a call that changed nothing wrote")
		}
		b.ok(set.Stop(b.ctx))
		if state := b.stream().CachedInfo().State; state.Msgs != 3 { // with the message of the scan for hints
			b.Fatalf("%d messages are stored for two keys", state.Msgs)
		}
		_, err = actor.SpawnKeyed(b.ctx, b.cluster.System(0), 4, b.create, actor.Name("wallets"))
		b.fails(err, "has stored state")

		set = b.open(0, 7)
		equal(b.stage, keysOf(b.stage, set), odd, "ann")
		b.ok(b.do(ann, "post:3"))
		b.wants(set.Key(odd), 7)
		natstest.Eventually(b, "the post", func() bool { return b.balance(set.Key("bob")) == 3 })
	})
}

func TestWhatAMethodLeavesBehind(t *testing.T) {
	t.Parallel()
	inBank(t, 1, func(b *bank) {
		set := b.open(0, 2)
		ann, bob := set.Key("ann"), set.Key("bob")
		b.ok(b.do(ann, "add:1 befriend:bob"))
		b.fails(b.do(ann, "add:10 post:1 remind:1 boom"), "panic: boom", actor.ErrOutcomeUnknown)
		b.fails(b.do(ann, "add:100 post:2 save add:1000 post:3 defer boom"), "panicked", actor.ErrOutcomeUnknown)
		b.fails(b.do(ann, "add:5 post:4 pad:800000"), natsbus.ErrTooLarge, "max_payload", actor.ErrOutcomeUnknown)
		b.fails(b.do(ann, "add:5 pad:9000000"), natsbus.ErrTooLarge, "max_payload", actor.ErrOutcomeUnknown)
		b.ok(actor.Tell(b.ctx, b.seen(ann), (*wallet).Do, "add:5 pad:800000"))
		b.ok(b.do(ann, "pad:780000"))
		pass(5 * time.Second)
		b.wants(ann, 101)
		equal(b.stage, b.logOf(bob), 2)
		if dead := b.deadLetters(); len(dead) != 1 || !errors.Is(dead[0].Err, natsbus.ErrTooLarge) {
			b.Fatalf("the dead letters are %+v", dead)
		}

		b.ok(b.do(ann, "remind:9 post:5 erase"))
		equal(b.stage, b.logOf(ann))
		pass(10 * time.Minute)
		equal(b.stage, keysOf(b.stage, set), "bob")
		b.wants(ann, 0)
		equal(b.stage, b.logOf(bob), 2, 5)
	})
}

func TestPostsAndRemindersWaitForWhatFails(t *testing.T) {
	inBank(t, 1, func(b *bank) {
		set := b.open(0, 2, actor.Idle(time.Second))
		ann, bob := set.Key("ann"), set.Key("bob")
		b.allergic.Store(true)
		b.ok(b.do(ann, "befriend:bob post:1 post:-2 post:13 post:4 remind:13"))
		pass(time.Minute)
		equal(b.stage, b.logOf(bob), 1, -2)
		equal(b.stage, b.logOf(ann))
		for _, report := range []string{"a post was not handled", "posts wait", "a reminder was not handled", "thirteen"} {
			if !strings.Contains(b.logged.String(), report) {
				b.Errorf("nothing says %q", report)
			}
		}
		b.allergic.Store(false)
		pass(time.Minute)
		equal(b.stage, b.logOf(bob), 1, -2, 13, 4)
		equal(b.stage, b.logOf(ann), 13)
		if dead := b.deadLetters(); len(dead) != 1 || dead[0].Key != "bob" || dead[0].Message != -2 {
			b.Fatalf("the dead letters are %+v", dead)
		}
	})
}

func TestRemindersWakeTheirActors(t *testing.T) {
	inBank(t, 2, func(b *bank) {
		set := b.open(0, 2, actor.Idle(time.Second))
		b.ok(b.do(set.Key("ann"), "remind:30 remind:20 remind:25 remind:400 remind:0 cancel:25 cancel:none"))
		pass(10 * time.Second)
		b.ok(b.do(set.Key("ann"), "remind:30")) // replaces the first
		pass(29 * time.Second)
		if got := b.runs.Load(); got != 2 {
			b.Fatalf("%d reminders have fired, want 2", got)
		}
		b.ok(set.Stop(b.ctx))
		pass(10 * time.Second)
		set = b.open(1, 5, actor.Idle(time.Second))
		for i, wait := range []time.Duration{time.Second, 345 * time.Second, 10 * time.Second} {
			if pass(wait); b.runs.Load() != []int32{3, 3, 4}[i] {
				b.Fatalf("step %d: %d reminders have fired", i, b.runs.Load())
			}
		}
		equal(b.stage, b.logOf(set.Key("ann")), 0, 20, 30, 400)
		if pass(time.Minute); b.stream().CachedInfo().State.Msgs != 2 {
			b.Fatal("a hint is left")
		}
	})
}

func TestOnce(t *testing.T) { inRealBank(t, 2, testOnce) }

func testOnce(b *bank) {
	set := b.open(0, 2)
	add := func(id string, n int) (int, error) {
		return actor.Ask(actor.Once(b.ctx, id), b.seen(set.Key("ann")), (*wallet).Add, n)
	}
	long := strings.Repeat("x", 1000)
	for round := range 2 {
		for range 2 {
			if n, err := add(long, 5); n != 5 || err != nil {
				b.Fatalf("got %d, %v", n, err)
			}
			n, err := add("refused", -1)
			if b.fails(err, errRefused, "add -1"); n != 4 {
				b.Fatalf("got %d with the error", n)
			}
		}
		_, err := add(long, 6)
		b.fails(err, "another method or message")
		for id, script := range map[string]string{"deferred": "add:10 defer", "cut short": "add:100 save boom"} {
			err := actor.Do(actor.Once(b.ctx, id), set.Key("ann"), (*wallet).Do, script)
			if round == 1 {
				b.fails(err, actor.ErrOutcomeUnknown, "no reply")
			}
		}
		b.wantsShortfall(actor.Do(actor.Once(b.ctx, "typed"), b.seen(set.Key("ann")), (*wallet).Do, "refuse:7"), 7)
		b.ok(actor.Do(actor.Once(b.ctx, "saved"), set.Key("ann"), (*wallet).Do, "add:1000 save"))
		b.ok(set.Stop(b.ctx))
		set = b.open(1-round, 3)
	}
	if b.runs.Load() != 2 {
		b.Fatalf("Add ran %d times", b.runs.Load())
	}
	b.wants(set.Key("ann"), 1114)
	_, err := add("", 1)
	b.fails(err, "empty")
	b.fails(actor.Tell(actor.Once(b.ctx, "1"), set.Key("ann"), (*wallet).Credit, 1), "Ask and Do")
}

func TestARepeatDoesNotInheritATimeout(t *testing.T) {
	inBank(t, 1, func(b *bank) {
		ann := b.seen(b.open(0, 1).Key("ann"))
		for script, repeated := range map[string]error{"wait:2 add:1": nil, "add:10 wait:2": actor.ErrOutcomeUnknown} {
			ctx := actor.Once(b.ctx, script)
			short, cancel := context.WithTimeout(ctx, time.Second)
			b.fails(actor.Do(short, ann, (*wallet).Do, script), context.DeadlineExceeded, actor.ErrOutcomeUnknown)
			cancel()
			if err := actor.Do(ctx, ann, (*wallet).Do, script); !errors.Is(err, repeated) || errors.Is(err, context.DeadlineExceeded) {
				b.Errorf("%s: the repeat got %v", script, err)
			}
		}
		b.wants(ann, 11)
	})
}

func TestWhatCreateMadeIsStoredWithWhatRestsOnIt(t *testing.T) {
	inBank(t, 1, func(b *bank) {
		set, err := actor.SpawnKeyed(b.ctx, b.cluster.System(0), 1, func(ctx context.Context, _ string) (*wallet, error) {
			return &wallet{Balance: int(b.made.Add(1)), Friend: actor.KeyedOf[*wallet](ctx).Key("friend"), bank: b}, nil
		}, actor.Name("wallets"), actor.Durable(), actor.Idle(time.Second))
		b.ok(err)
		for script, kept := range map[string]bool{"post:0": true, "remind:1000": true, "save": true, "add:0": false} {
			b.ok(b.do(set.Key(script), script))
			before := b.balance(set.Key(script))
			if pass(5 * time.Second); (b.balance(set.Key(script)) == before) != kept {
				b.Errorf("%s: the state was kept: %v", script, !kept)
			}
		}
	})
}

func TestATemporaryStoreInAnotherNodeIsReported(t *testing.T) {
	b := &bank{fleet: fleetOf(t, 1)}
	start := func(cfg embedded.Config) *embedded.Node {
		cfg.Bus.Logger = slog.New(slog.NewTextHandler(&b.logged, nil))
		node, err := embedded.Start(b.ctx, cfg)
		b.ok(err)
		t.Cleanup(func() { b.ok(node.Close(context.Background())) })
		return node
	}
	guest := start(embedded.Config{URL: start(embedded.Config{Listen: "127.0.0.1:0"}).URL()})
	_, err := actor.SpawnKeyed(b.ctx, guest.System(), 1, b.create, actor.Name("wallets"), actor.Durable())
	if b.ok(err); !strings.Contains(b.logged.String(), "store is temporary") {
		t.Errorf("the log has %s", &b.logged)
	}
}

func (b *bank) wantsShortfall(err error, missing int) {
	b.Helper()
	b.fails(err, errRefused, "refused: ")
	short, _ := errors.AsType[*shortfall](err)
	coded, _ := errors.AsType[*fault.CodedError](err)
	if short == nil || short.Missing != missing || coded == nil || coded.Code != 402 {
		b.Fatalf("errors.As finds %v and %#v in %q", short, coded, err)
	}
}

func TestOnceIsRepeatedAfterALostHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBank(t, 3, impatient)
		b.open(1, 8)
		set := b.open(2, 8)
		caller, err := actor.LookupKeyed[*wallet](b.ctx, b.cluster.System(0), "wallets")
		b.ok(errors.Join(err, set.WaitHosts(b.ctx, 2)))
		var wg sync.WaitGroup
		var paid atomic.Int32
		for i := range 8 {
			wg.Go(func() {
				for n := range 20 {
					if paid.Add(1) == 60 {
						b.cluster.Crash(1)
					}
					t := transfer{caller.Key(fmt.Sprint(n % 8)), i}
					if err := actor.Do(actor.Once(b.ctx, fmt.Sprint(n)), caller.Key(fmt.Sprint(i)), (*wallet).Pay, t); err != nil {
						b.Error(err)
					}
				}
			})
		}
		wg.Wait()
		pass(10 * time.Second)
		for i := range 8 {
			b.wants(caller.Key(fmt.Sprint(i)), 28*(2+(11-i)/8)-20*i)
		}
	})
}

var manyTransfers = flag.Int("transfers", testkit.Size(1000, 2000), "after how many transfers records must still be small")

func TestRecordsStaySmall(t *testing.T) {
	t.Parallel()
	b := newBank(t, 2, func(cfg *natsbus.Config) { cfg.Direct = true })
	b.ctx = t.Context()
	sets := []*actor.Keyed[*wallet]{b.open(0, 8), b.open(1, 8)}
	accounts, transfers := min(max(*manyTransfers/50, 40), 1000), *manyTransfers
	balances := make([]atomic.Int64, accounts)
	sizeAfter := func(transfers int) (bytes int) {
		var wg sync.WaitGroup
		for worker := range 40 {
			wg.Go(func() {
				set, random := sets[worker%2], rand.New(rand.NewPCG(uint64(worker), uint64(transfers)))
				for range transfers / 40 {
					from, to := random.IntN(accounts), random.IntN(accounts)
					if err := actor.Do(b.ctx, set.Key(fmt.Sprint(from)), (*wallet).Pay, transfer{set.Key(fmt.Sprint(to)), 1}); err != nil {
						b.Error(err)
						return
					}
					balances[from].Add(-1)
					balances[to].Add(1)
				}
			})
		}
		wg.Wait()
		for i := range balances {
			key := fmt.Sprint(i)
			natstest.Eventually(b, "the balance of "+key, func() bool { return int64(b.balance(sets[0].Key(key))) == balances[i].Load() })
		}
		for i := range balances {
			natstest.Eventually(b, "a tidy record", func() bool {
				r := b.record(fmt.Sprint(i))
				return len(r.Marks)+len(r.Outboxes) == 0
			})
			r := b.record(fmt.Sprint(i))
			bytes += len(r.Encode())
		}
		return bytes / accounts
	}
	few := sizeAfter(max(transfers/100, 10*accounts))
	many := sizeAfter(transfers)
	if t.Logf("a record has %d bytes at first, and %d after %d transfers", few, many, transfers); many > few+2 { // a balance may take a byte more
		t.Fail()
	}
}

func TestAStoreInTroubleFailsCallsWithTheCause(t *testing.T) {
	inBank(t, 1, func(b *bank) {
		set := b.open(0, 1)
		js, err := jetstream.New(b.cluster.System(0).Bus().Conn())
		b.ok(err)
		put := func(key string, data []byte) {
			_, err := js.Publish(b.ctx, subjectOf(key), data)
			b.ok(err)
		}
		put("junk", []byte("junk"))
		put("future", []byte("\x82\xa6format\x02\xa5clock\xa3now"))
		put("other", (&record.Record{Clock: 1, State: []byte("\x81\xa7Balance\xa3ten")}).Encode())
		b.fails(b.do(set.Key("junk"), "add:1"), "not a record")
		b.fails(b.do(set.Key("future"), "add:1"), "format 2")
		b.fails(b.do(set.Key("other"), "add:1"), "cannot be decoded", "Balance")
		if string(b.record("other").State) != "\x81\xa7Balance\xa3ten" {
			b.Fatal("a state that cannot be decoded was changed")
		}

		// Another writer: the fence holds, and nothing that rests on the lost write gets out.
		ann := set.Key("ann")
		b.ok(b.do(ann, "add:1 befriend:bob"))
		theirs := b.record("ann")
		put("ann", theirs.Encode())
		b.fails(b.do(ann, "add:10"), "another host", actor.ErrOutcomeUnknown)
		b.wants(ann, 1)
		put("ann", theirs.Encode())
		b.ok(actor.Do(actor.Once(b.ctx, "1"), ann, (*wallet).Do, "add:10"))
		put("ann", new(b.record("ann")).Encode())
		b.fails(b.do(ann, "add:100 save tell:1"), "another host", actor.ErrOutcomeUnknown)
		b.wants(ann, 11)
		equal(b.stage, b.logOf(set.Key("bob")))

		cfg := b.stream().CachedInfo().Config
		cfg.MaxBytes = 20_000
		_, err = js.UpdateStream(b.ctx, cfg)
		b.ok(err)
		b.fails(b.do(ann, "add:1 pad:19900"), "is full", actor.ErrOutcomeUnknown)
		pass(time.Second)
		b.wants(ann, 11)

		b.ok(js.DeleteStream(b.ctx, cfg.Name))
		b.fails(b.do(ann, "add:1"), "no stream", actor.ErrOutcomeUnknown)
		b.fails(b.do(set.Key("new"), "add:1"), "no stream")
	})
}

func TestOutgoingCallsWaitForEarlierWrites(t *testing.T) {
	inBank(t, 1, func(b *bank) {
		set := b.open(0, 1)
		ann := set.Key("ann")
		b.ok(b.do(ann, "befriend:bob"))
		b.wants(set.Key("bob"), 0)
		conn := b.cluster.System(0).Bus().Conn()
		js, err := jetstream.New(conn)
		b.ok(err)
		cfg := b.stream().CachedInfo().Config
		elsewhere := cfg
		elsewhere.Subjects = []string{"elsewhere"} // so that no write is taken
		_, err = js.UpdateStream(b.ctx, elsewhere)
		b.ok(err)
		b.ok(actor.Tell(b.ctx, ann, (*wallet).Do, "add:1"))
		b.ok(actor.Tell(b.ctx, ann, (*wallet).Do, "tell:1"))
		if pass(5 * time.Second); b.runs.Load() != 1 {
			b.Fatal("a message left before the method ahead of it was stored")
		}
		_, err = js.UpdateStream(b.ctx, cfg)
		b.ok(err)
		pass(time.Second)
		b.wants(set.Key("bob"), 1)
	})
}

// A purse is another release of a wallet, with a field more and a method less.
type purse struct {
	Balance int
	Owner   string
}

func (p *purse) Own(_ context.Context, owner string) (purse, error) {
	before := *p
	p.Owner = owner
	return before, nil
}

func TestTwoReleasesShareTheRecords(t *testing.T) {
	inBank(t, 1, func(b *bank) {
		other := func(want purse, owner string) {
			set, err := actor.SpawnKeyed(b.ctx, b.cluster.System(0), 1, func(context.Context, string) (*purse, error) {
				return &purse{Owner: "nobody"}, nil
			}, actor.Name("wallets"), actor.Durable())
			b.ok(err)
			pass(10 * time.Second)
			if got, err := actor.Ask(b.ctx, set.Key("ann"), (*purse).Own, owner); got != want || err != nil {
				b.Fatalf("got %+v, %v; want %+v", got, err, want)
			}
			b.ok(set.Stop(b.ctx))
		}
		set := b.open(0, 1)
		b.ok(actor.Do(b.ctx, set.Key("ann"), (*wallet).Credit, 1))
		b.ok(b.do(set.Key("ann"), "remind:2"))
		b.ok(set.Stop(b.ctx))
		other(purse{1, "nobody"}, "Ann")
		if !strings.Contains(b.logged.String(), `has no method \"Credit\"`) {
			b.Error("the reminder that waits is not reported")
		}
		set = b.open(0, 1)
		pass(time.Second)
		equal(b.stage, b.logOf(set.Key("ann")), 1, 2)
		b.ok(set.Stop(b.ctx))
		other(purse{3, "Ann"}, "")
	})
}

// A note is a message of one release, and a longerNote that of the next.
type (
	note       struct{ N int }
	longerNote struct {
		Urgent bool
		N      int
		At     time.Time
	}
	ledger[M any] struct{ Entries int }
)

func (l *ledger[M]) Enter(context.Context, M) (int, error) {
	l.Entries++
	return l.Entries, nil
}

func enter[M any](b *bank, id string, msg M) (int, error) {
	set, err := actor.SpawnKeyed(b.ctx, b.cluster.System(0), 1, func(context.Context, string) (*ledger[M], error) { return new(ledger[M]), nil },
		actor.Name("ledgers"), actor.Durable())
	b.ok(err)
	defer func() { b.ok(set.Stop(b.ctx)) }()
	nc := b.cluster.System(0).Bus().Conn()
	m := nats.NewMsg("troupe.to.ledgers.key.k.Enter")
	m.Header.Set(nats.MsgIdHdr, id)
	m.Data, _ = json.Marshal(msg) // it cannot fail
	if m, err = nc.RequestMsgWithContext(b.ctx, m); err != nil {
		return 0, err
	}
	return strconv.Atoi(string(m.Data))
}

func TestAnIDOutlastsAFieldMoreInItsMessage(t *testing.T) {
	b := newBank(t, 1)
	first, err := enter(b, "1", note{5})
	again, errAgain := enter(b, "1", longerNote{N: 5})
	if b.ok(errors.Join(err, errAgain)); first != 1 || again != 1 {
		b.Fatalf("got %d and %d", first, again)
	}
	_, err = enter(b, "1", longerNote{N: 5, Urgent: true})
	b.fails(err, "another method or message")
}

func TestAPostWaitsForAHostThatHasItsMethod(t *testing.T) {
	inBank(t, 2, func(b *bank) {
		old, err := actor.SpawnKeyed(b.ctx, b.cluster.System(1), 1, func(context.Context, string) (*purse, error) { return &purse{}, nil },
			actor.Name("savings"), actor.Durable())
		b.ok(err)
		savings, err := actor.LookupKeyed[*wallet](b.ctx, b.cluster.System(0), "savings")
		b.ok(err)
		b.ok(actor.Do(b.ctx, b.seen(b.open(0, 1).Key("ann")), (*wallet).Pay, transfer{savings.Key("ann"), 3}))
		if pass(20 * time.Second); !strings.Contains(b.logged.String(), `has no method \"Receive\"`) || len(b.deadLetters()) > 0 {
			b.Errorf("the post that waits is not reported, or is a dead letter: %v", b.deadLetters())
		}
		b.ok(old.Stop(b.ctx))
		_, err = actor.SpawnKeyed(b.ctx, b.cluster.System(1), 1, b.create, actor.Name("savings"), actor.Durable())
		b.ok(err)
		pass(10 * time.Second)
		b.wants(savings.Key("ann"), 3)
	})
}

// A diary stores itself, and a text of "unwritable" or "unreadable" makes that panic.
type diary struct {
	text   string
	later  chan<- func(string, error)
	closed *atomic.Int32
}

func (d *diary) MarshalBinary() ([]byte, error) {
	if d.text == "unwritable" {
		panic(d.text)
	}
	return []byte(d.text), nil
}

func (d *diary) UnmarshalBinary(data []byte) error {
	if d.text = string(data); d.text == "unreadable" {
		panic(d.text)
	}
	return nil
}

func (d *diary) Close() error {
	d.closed.Add(1)
	return nil
}

func (d *diary) Write(_ context.Context, text string) (before string, _ error) {
	before, d.text = d.text, text
	return before, nil
}

func (d *diary) WriteSlowly(ctx context.Context, text string) (string, error) {
	d.later <- actor.Defer[string](ctx)
	return d.Write(ctx, text)
}

func TestAnActorThatStoresItself(t *testing.T) {
	inBank(t, 1, func(b *bank) {
		later, closed := make(chan func(string, error), 1), new(atomic.Int32)
		set, err := actor.SpawnKeyed(b.ctx, b.cluster.System(0), 1, func(_ context.Context, key string) (*diary, error) {
			if key == "broken" {
				return nil, errRefused
			}
			return &diary{later: later, closed: closed}, nil
		}, actor.Name("wallets"), actor.Durable())
		b.ok(err)
		key := func(key string) actor.Ref[*diary] {
			return seenFrom(b.stage, cmp.Or(b.caller, b.cluster.System(0)), set.Key(key))
		}
		write := func(k, text, want string) {
			b.Helper()
			if got, err := actor.Ask(b.ctx, key(k), (*diary).Write, text); got != want || err != nil {
				b.Fatalf("%s had %q, %v; want %q", k, got, err, want)
			}
		}
		write("bad", "unreadable", "")
		write("ann", "one", "")
		_, err = actor.Ask(b.ctx, key("ann"), (*diary).Write, "unwritable")
		b.fails(err, "cannot be stored", "unwritable", actor.ErrOutcomeUnknown)
		write("ann", "two", "one")

		// By default a key stays for five minutes, and longer if it owes a reply.
		answered, owing := make(chan error), key("owing")
		go func() {
			_, err := actor.Ask(b.ctx, owing, (*diary).WriteSlowly, "slow")
			answered <- err
		}()
		reply := <-later
		if pass(5*time.Minute - time.Second); closed.Load() != 1 {
			b.Fatalf("%d actors were closed early", closed.Load()-1)
		}
		if pass(2 * time.Second); closed.Load() != 3 {
			b.Fatalf("%d of two idle actors were closed", closed.Load()-1)
		}
		reply("", nil)
		b.ok(<-answered)

		_, err = actor.Ask(b.ctx, key("broken"), (*diary).Write, "")
		b.fails(err, errRefused, "cannot be created")
		_, err = actor.Ask(b.ctx, key("bad"), (*diary).Write, "")
		b.fails(err, "cannot be decoded", "unreadable")
		if !bytes.HasSuffix(b.record("bad").State, []byte("unreadable")) {
			b.Fatal("a state that cannot be decoded was changed")
		}
		write("ann", "three", "two")
		write("owing", "", "slow")
	})
}

// A host lists only the hints of the present hours again, and so must not pass one over.
func TestRemindersComeAfterHours(t *testing.T) {
	t.Parallel()
	testkit.SkipUnderRace(t)
	synctest.Test(t, func(t *testing.T) {
		b := newBank(t, 1, func(cfg *natsbus.Config) { cfg.DeadAfter = time.Hour })
		b.ctx = t.Context()
		set, began := b.open(0, 2, actor.Idle(time.Second)), time.Now()
		seconds := []int{1800, 3599, 3600, 3700, 5000, 9000}
		for _, s := range seconds {
			b.ok(b.do(set.Key(fmt.Sprint(s)), fmt.Sprint("remind:", s)))
		}
		for i, s := range seconds[:5] {
			pass(time.Until(began.Add(time.Duration(s)*time.Second - time.Millisecond)))
			before := b.runs.Load()
			if pass(100 * time.Millisecond); before != int32(i) || b.runs.Load() != before+1 {
				b.Fatalf("%d reminders have fired before second %d, and %d after it", before, s, b.runs.Load())
			}
		}
		b.ok(set.Stop(b.ctx))
		pass(3 * time.Hour)
		b.open(0, 3)
		if pass(time.Second); b.runs.Load() != 6 {
			b.Fatal("a reminder that was hours overdue did not fire")
		}
	})
}

func TestPlainClientsCallKeys(t *testing.T) {
	b := newBank(t, 2)
	b.open(0, 4, actor.Expose((*wallet).Add))
	set := b.open(1, 4, actor.Expose((*wallet).Add))
	nc, err := nats.Connect(b.cluster.URL())
	b.ok(err)
	defer nc.Close()
	for _, c := range []struct{ path, id, body, want string }{
		{"key.ann.Add", "", "2", "2"},
		{"key.ann.Add", "first", "3", "5"},
		{"key.ann.Add", "first", " 3", "5"},
		{"key.ann.Add", "first", "4", `"code":400`},
		{"key.a%20b.c@d.é.Add", "", "7", "7"},
		{"key.ann.Add", "", `"x"`, `"code":400`},
		{"key.ann.Credit", "", "1", `"code":404`},
		{"key.100%.Add", "", "1", "%25"},
		{"0.Add", "", "1", ".key."},
	} {
		m := nats.NewMsg("troupe.to.wallets." + c.path)
		if m.Data = []byte(c.body); c.id != "" {
			m.Header.Set(nats.MsgIdHdr, c.id)
		}
		reply, err := nc.RequestMsgWithContext(b.ctx, m)
		if b.ok(err); !strings.Contains(string(reply.Data), c.want) {
			b.Errorf("%+v: got %s", c, reply.Data)
		}
	}
	b.wants(set.Key("a b.c@d.é"), 7)
	if n, err := actor.Ask(actor.Once(b.ctx, "first"), set.Key("ann"), (*wallet).Add, 3); n != 5 || err != nil {
		b.Errorf("got %d, %v for the id of a plain call", n, err)
	}
}
