package keystore_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/keystore"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/testing/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, natstest.ClusterLeaks()...) }

func config(t *testing.T, s *server.Server, namespace string) keystore.Config {
	nc := natstest.Connect(t, s)
	return keystore.Config{
		Config:    stream.Config{Conn: func() *nats.Conn { return nc }, Warn: func(text string, args ...any) { t.Log(text, args) }},
		Namespace: namespace, Patience: 30 * time.Second,
	}
}

func open(t *testing.T, cfg keystore.Config, set string) *keystore.Store {
	store := keystore.New(cfg, set)
	t.Cleanup(store.Close)
	if err := store.Open(t.Context()); err != nil {
		t.Fatal(err)
	}
	return store
}

func await(op func(done func(keystore.Result))) keystore.Result {
	done := make(chan keystore.Result, 1)
	op(func(r keystore.Result) { done <- r })
	return <-done
}

func write(s *keystore.Store, key, data string, revision uint64) keystore.Result {
	return await(func(done func(keystore.Result)) { s.Write(s.Subject(key), []byte(data), revision, done) })
}

func remove(s *keystore.Store, revision uint64) error {
	return await(func(done func(keystore.Result)) { s.Remove(revision, done) }).Err
}

func TestWritesAreConditional(t *testing.T) {
	s := open(t, config(t, natstest.Server(t, natstest.JetStream(t)), "ns"), "set")
	first := write(s, "a", "1", 0)
	second := write(s, "a", "2", first.Revision)
	if err := errors.Join(first.Err, second.Err, remove(s, first.Revision)); err != nil {
		t.Fatal(err)
	}
	for _, revision := range []uint64{0, first.Revision} {
		if r := write(s, "a", "3", revision); !stream.LostRace(r.Err) {
			t.Errorf("a write at revision %d: %+v", revision, r)
		}
	}
	if r := s.Get(t.Context(), "a"); string(r.Data) != "2" || r.Revision != second.Revision {
		t.Errorf("got %+v", r)
	}
	if err, r := remove(s, second.Revision), s.Get(t.Context(), "a"); err != nil || r.Revision != 0 || r.Err != nil {
		t.Errorf("after the removal: %v, %+v", err, r)
	}
	if r := write(s, "large", string(make([]byte, s.RecordSize())), 0); r.Err != nil {
		t.Errorf("the largest record: %v", r.Err)
	}
}

func TestWritesShareABatch(t *testing.T) {
	for _, synced := range []bool{false, true} {
		cfg := config(t, natstest.Server(t, natstest.JetStream(t), func(o *server.Options) { o.SyncAlways = synced }), "ns")
		s := open(t, cfg, "set")
		js, _ := jetstream.New(cfg.Conn()) // it has no options to fail by
		stored, err := js.Stream(t.Context(), s.Stream())
		if err != nil {
			t.Fatal(err)
		}
		revisions := make([]uint64, 8)
		// The key of index stale, if there is one, is written at a wrong revision.
		round := func(data string, stale int, batched bool) {
			t.Helper()
			results := make([]chan keystore.Result, len(revisions))
			s.InOneBatch(func() {
				for i, revision := range revisions {
					if results[i] = make(chan keystore.Result, 1); i == stale {
						revision--
					}
					s.Write(s.Subject(fmt.Sprint(i)), []byte(data), revision, func(r keystore.Result) { results[i] <- r })
				}
			})
			for i := range results {
				r := <-results[i]
				m, err := stored.GetLastMsgForSubject(t.Context(), s.Subject(fmt.Sprint(i)))
				switch {
				case err != nil:
					t.Fatal(err)
				case i == stale && (!stream.LostRace(r.Err) || m.Sequence != revisions[i]),
					i != stale && (r.Err != nil || r.Revision != m.Sequence || string(m.Data) != data || (m.Header.Get("Nats-Batch-Id") != "") != batched):
					t.Fatalf("%.9s: write %d gave %+v, and revision %d has %v", data, i, r, m.Sequence, m.Header)
				}
				revisions[i] = m.Sequence
			}
		}
		round("first", -1, true)
		round("conflict", 3, false)
		round("again", -1, true)
		settings := stored.CachedInfo().Config
		settings.AllowAtomicPublish = false
		if _, err := js.UpdateStream(t.Context(), settings); err != nil {
			t.Fatal(err)
		}
		round("disabled", -1, false)
	}
}

func TestALimitOnSubscriptionsIsNamed(t *testing.T) {
	t.Parallel()
	s := open(t, config(t, natstest.Server(t, natstest.Config(t, "max_subscriptions: 1"), natstest.JetStream(t)), "ns"), "set")
	if err := write(s, "a", "1", 0).Err; !strings.Contains(fmt.Sprint(err), "raise max_subscriptions") {
		t.Errorf("got %v", err)
	}
}

func TestFewReplicasAreReported(t *testing.T) {
	t.Parallel()
	cfg := config(t, natstest.Cluster(t, 3, natstest.JetStream(t))[0], "ns")
	var warned string
	cfg.Warn = func(text string, _ ...any) { warned = text }
	js, _ := jetstream.New(cfg.Conn()) // it has no options to fail by
	name := open(t, cfg, "set").Stream()
	natstest.Eventually(t, "a stream of one replica", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		s, err := js.Stream(ctx, name)
		if err == nil {
			settings := s.CachedInfo().Config
			settings.Replicas = 1
			_, err = js.UpdateStream(ctx, settings)
		}
		return err == nil
	})
	natstest.Eventually(t, "a warning", func() bool {
		open(t, cfg, "set")
		return strings.Contains(warned, "--replicas 3")
	})
}

// These names are a promise to every later release.
func TestFormat1(t *testing.T) {
	running := natstest.Server(t, natstest.JetStream(t))
	cfg := config(t, running, "Odd ns")
	s, hint := open(t, cfg, "a.set"), record.Hint{Due: 7_200_000_001, ID: 0xabc}
	err := errors.Join(write(s, "ö.1", "x", 0).Err, await(func(done func(keystore.Result)) { s.File("ö.1", hint, done) }).Err,
		s.Hints(t.Context(), nil, nil, nil))
	if err != nil {
		t.Fatal(err)
	}
	js, _ := jetstream.New(cfg.Conn()) // it has no options to fail by
	stored, err := js.Stream(t.Context(), "troupe_c0d6e41341e65adde44f29857f2ffce8")
	if err != nil {
		t.Fatal(err)
	}
	info, err := stored.Info(t.Context(), jetstream.WithSubjectFilter(">"))
	const set = "Odd%20ns.state.a%2Eset."
	want := map[string]uint64{set + "key.d.e.%C3%B6%2E1": 1, set + "hint.d.e.2.7200000001.abc.%C3%B6%2E1": 1, set + "scan": 1}
	if err != nil || !maps.Equal(info.State.Subjects, want) || info.Config.Metadata["troupe.format"] != "1" {
		t.Fatalf("got %+v, %v", info, err)
	}
	if name := keystore.New(config(t, running, "ns"), "set-1").Stream(); name != "troupe-ns_set-1" {
		t.Errorf("plain names give %s", name)
	}

	info.Config.Metadata["troupe.format"] = "2"
	if _, err := js.UpdateStream(t.Context(), info.Config); err != nil {
		t.Fatal(err)
	}
	if err := s.Open(t.Context()); err == nil || !strings.Contains(err.Error(), `format "2"`) {
		t.Errorf("a later format: %v", err)
	}
}

func TestListings(t *testing.T) {
	cfg := config(t, natstest.Server(t, natstest.JetStream(t)), "Odd ns")
	s, keys, hints := open(t, cfg, "a.set"), map[string]bool{}, map[string]record.Hint{}
	open(t, cfg, "another")
	for i := range 200 {
		key, r := fmt.Sprint("%. >", i), record.Record{}
		if keys[key] = i%2 == 0; keys[key] {
			r.State = []byte{1}
		}
		hints[key] = record.Hint{Due: record.Time(0).Add(time.Duration(i) * time.Minute), ID: ^uint64(i)}
		if err := errors.Join(write(s, key, string(r.Encode()), 0).Err, await(func(done func(keystore.Result)) { s.File(key, hints[key], done) }).Err); err != nil {
			t.Fatal(err)
		}
	}
	await(func(done func(keystore.Result)) {
		s.Unfile("%. >0", hints["%. >0"], func() { done(keystore.Result{}) })
	})
	maps.DeleteFunc(hints, func(key string, _ record.Hint) bool { return key == "%. >0" || keystore.GroupOf(record.Hash(key)) > 2 })

	gotKeys, gotHints := map[string]bool{}, map[string]record.Hint{}
	for e, err := range s.Keys(t.Context()) {
		if gotKeys[e.Key] = e.Stateful; err != nil {
			t.Fatal(err)
		}
	}
	err := s.Hints(t.Context(), []int{0, 1, 2}, nil, func(key string, h record.Hint) { gotHints[key] = h })
	if err != nil || !maps.Equal(gotKeys, keys) || !maps.Equal(gotHints, hints) {
		t.Errorf("got %v and %v, %v; want %v and %v", gotKeys, gotHints, err, keys, hints)
	}
	clear(gotHints)
	maps.DeleteFunc(hints, func(_ string, h record.Hint) bool { return h.Due.Time().Hour()%2 == 0 })
	err = s.Hints(t.Context(), []int{0, 1, 2}, []int64{1, 3}, func(key string, h record.Hint) { gotHints[key] = h })
	if err != nil || len(hints) == 0 || !maps.Equal(gotHints, hints) {
		t.Errorf("two hours have %v, %v; want %v", gotHints, err, hints)
	}
	if sets, err := keystore.Sets(t.Context(), cfg); err != nil || len(sets) != 2 || sets[0].Name != "a.set" || sets[0].Stream != s.Stream() {
		t.Errorf("the sets are %+v, %v", sets, err)
	}
	if err := s.Delete(t.Context()); err != nil || !errors.Is(s.Exists(t.Context()), keystore.ErrNoSet) {
		t.Errorf("the set is there after Delete: %v", err)
	}
}

// This is why a record that has held state is emptied, and not removed.
func TestAKilledServerBringsBackAReplacedRecord(t *testing.T) {
	running := natstest.Server(t, natstest.JetStream(t))
	s := open(t, config(t, running, "ns"), "set")
	write(s, "other", "kept", 0)
	erased := write(s, "a", "empty", write(s, "a", "state", 0).Revision)
	if err := errors.Join(erased.Err, remove(s, erased.Revision)); err != nil {
		t.Fatal(err)
	}
	copied := t.TempDir()
	if err := os.CopyFS(filepath.Join(copied, server.JetStreamStoreDir), os.DirFS(running.StoreDir())); err != nil {
		t.Fatal(err)
	}
	restarted := natstest.Server(t, func(o *server.Options) { o.JetStream, o.StoreDir = true, copied })
	if r := open(t, config(t, restarted, "ns"), "set").Get(t.Context(), "a"); string(r.Data) != "state" {
		t.Errorf("got %+v: if no supported server brings the record back, erased records can be removed", r)
	}
}
