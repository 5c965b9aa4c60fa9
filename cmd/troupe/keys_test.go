//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
)

type diary struct {
	Pages map[int]string
	Began time.Time
	Ratio float64
}

func (d *diary) Write(ctx context.Context, text string) error {
	*d = diary{map[int]string{-1: text}, time.Date(2020, 1, 2, 3, 4, 5, 0, time.FixedZone("", 3600)), math.Inf(1)}
	return actor.Remind(ctx, "again", time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC), (*diary).Write, "later")
}

func init() {
	// diarist writes to the keys that it is given, and hosts them for ever.
	programs["diarist"] = func(keys []string) error {
		ctx := context.Background()
		node := must(embedded.Start(ctx, must(embedded.FromEnv())))
		set := must(actor.SpawnKeyed(ctx, node.System(), 2, func(context.Context, string) (*diary, error) { return &diary{}, nil },
			actor.Name("diaries"), actor.Durable()))
		for _, key := range keys {
			if err := actor.Do(actor.Once(ctx, "first"), set.Key(key), (*diary).Write, "dear "+key); err != nil {
				return err
			}
		}
		fmt.Println("hosting")
		return set.Wait(ctx)
	}
}

func TestKeysListsPrintsAndRemoves(t *testing.T) {
	t.Parallel()
	env := []string{serverURL(t)}
	keys := func(args ...string) *process { return command(t, env, append([]string{"troupe", "keys"}, args...)...) }
	host := command(t, env, "diarist", "ann", "b.\x1b").start()
	host.await(1, "(hosting)")

	if out := keys().expect(0); !strings.Contains(out, "diaries  troupe-troupe_diaries") {
		t.Errorf("got %s", out)
	}
	expectLines(t, keys("diaries").expect(0), "ann", `"b.\x1b"`)
	var printed any
	if err := json.Unmarshal([]byte(keys("diaries", "ann").expect(0)), &printed); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"Began:2020-01-02T03:04:05+01:00 Pages:map[-1:dear ann] Ratio:+Inf", "at:3000-01-01T00:00:00Z message:later method:Write name:again", "done:true id:first"} {
		if !strings.Contains(fmt.Sprint(printed), want) {
			t.Errorf("%v lacks %q", printed, want)
		}
	}
	if out := command(t, env, "troupe", "ps", "-json").expect(0); !strings.Contains(out, `"active": 2`) {
		t.Errorf("ps does not count the keys: %s", out)
	}
	keys("diaries", "bob").expect(1, "has no record")
	keys("-remove", "diaries", "ann").expect(2, "no key")
	keys("-remove", "diaries").expect(1, "stop its hosts")
	host.signal(os.Kill)
	keys("-remove", "diaries").expect(0)
	keys("diaries").expect(1, "no durable set")
}

func TestServeWarnsOfATemporaryStore(t *testing.T) {
	t.Parallel()
	for store, warns := range map[string]bool{"": true, t.TempDir(): false} {
		p := troupe(t, "serve", "-listen", "127.0.0.1:0", "-store", store).start()
		p.await(1, "(NATS is serving)")
		p.signal(os.Interrupt)
		if p.expect(0); strings.Contains(p.stderr.String(), "-store") != warns {
			t.Errorf("with the store %q it says %q", store, &p.stderr)
		}
	}
}
