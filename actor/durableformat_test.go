package actor_test

import (
	"archive/zip"
	"context"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
)

// Each store in testdata is what a release left behind, and every later one must open it. For a new
// format, add one: go test ./actor -run StoresOfEarlierReleases -addstore testdata/durable2.zip
var addStore = flag.String("addstore", "", "write a store of durable actors to this `file`")

// onStore runs on a fake clock, which starts at the time when the stores were written.
func onStore(t *testing.T, dir string, shards int, test func(*bank, *actor.Keyed[*wallet])) {
	synctest.Test(t, func(t *testing.T) {
		cfg := embedded.Config{StoreDir: dir}
		quiet(&cfg.Bus)
		b := &bank{fleet: &fleet{stage: &stage{T: t, ctx: t.Context()}}}
		b.allergic.Store(true)
		node, err := embedded.Start(b.ctx, cfg)
		b.ok(err)
		defer func() { b.ok(node.Close(context.Background())) }()
		set, err := actor.SpawnKeyed(b.ctx, node.System(), shards, b.create, actor.Name("wallets"), actor.Durable())
		b.ok(err)
		test(b, set)
	})
}

func writeStore(t *testing.T, path string) {
	dir := t.TempDir()
	onStore(t, dir, 2, func(b *bank, set *actor.Keyed[*wallet]) {
		b.ok(b.do(set.Key("ann"), "add:100 befriend:böb post:1 post:13 post:2 remind:60"))
		_, err := actor.Ask(actor.Once(b.ctx, "refused"), set.Key("ann"), (*wallet).Add, -1)
		b.fails(err, errRefused)
		b.wantsShortfall(actor.Do(actor.Once(b.ctx, "typed"), set.Key("ann"), (*wallet).Do, "add:1000 refuse:7"), 7)
		b.ok(b.do(set.Key("gone"), "add:1 save erase"))
		pass(100 * time.Millisecond)
	})
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	archive := zip.NewWriter(file)
	if err := errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestStoresOfEarlierReleases(t *testing.T) {
	if *addStore != "" {
		writeStore(t, *addStore)
	}
	paths, _ := filepath.Glob("testdata/durable*.zip") // the pattern is sound
	if len(paths) == 0 {
		t.Fatal("there is no store to open")
	}
	for _, path := range paths {
		dir := t.TempDir()
		archive, err := zip.OpenReader(path)
		if err == nil {
			err = errors.Join(os.CopyFS(dir, archive), archive.Close())
		}
		if err != nil {
			t.Fatal(err)
		}
		onStore(t, dir, 5, func(b *bank, set *actor.Keyed[*wallet]) {
			b.allergic.Store(false)
			if pass(2 * time.Minute); b.runs.Load() != 3 {
				b.Fatalf("%d of two posts and a reminder were handled", b.runs.Load())
			}
			n, err := actor.Ask(actor.Once(b.ctx, "refused"), set.Key("ann"), (*wallet).Add, -1)
			b.fails(err, errRefused)
			b.wantsShortfall(actor.Do(actor.Once(b.ctx, "typed"), set.Key("ann"), (*wallet).Do, "add:1000 refuse:7"), 7)
			ann, err := actor.Ask(b.ctx, set.Key("ann"), (*wallet).Get, 0)
			if b.ok(err); n != 99 || ann.Balance != 1159 || ann.Friend != set.Key("böb") {
				b.Fatalf("got %d and %+v", n, ann)
			}
			equal(b.stage, b.logOf(ann.Friend), 1, 13, 2)
			equal(b.stage, keysOf(b.stage, set), "ann", "böb")
		})
	}
}
