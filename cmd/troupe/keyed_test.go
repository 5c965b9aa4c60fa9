//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/testing/browser"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

type clerk struct{ Notes int }

func (c *clerk) Note(context.Context, string) error {
	c.Notes++
	return nil
}

func (*clerk) Hold(ctx context.Context, _ string) error { return compute(ctx) }

// Plan sets a reminder that is due at once, and whose method does not return.
func (*clerk) Plan(ctx context.Context, _ string) error {
	return actor.Remind(ctx, "now", time.Now(), (*clerk).Hold, secret)
}

func (*clerk) Pass(ctx context.Context, to string) error {
	return actor.Post(ctx, actor.KeyedOf[*clerk](ctx).Key(to), (*clerk).Note, secret)
}

func TestToolsKnowKeyedActors(t *testing.T) {
	t.Parallel()
	const odd = "<i>\x1b[2J"
	s := scene{troupe(t), []string{serverURL(t)}}
	url := s.env[0][len("NATS_URL="):]
	node := must(embedded.Start(t.Context(), embedded.Config{URL: url, Bus: natsbus.Config{DeadAfter: patience, Logger: slog.New(slog.DiscardHandler)}}))
	defer func() {
		now, cancel := context.WithCancel(t.Context())
		cancel()
		_ = node.Close(now) // it reports the messages that are left
	}()
	ctx := t.Context()
	set := must(actor.SpawnKeyed(ctx, node.System(), 1, func(context.Context, string) (*clerk, error) { return new(clerk), nil },
		actor.Name("clerks"), actor.Durable()))
	check := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	for _, key := range []string{"ann", odd, odd} {
		check(actor.Do(ctx, set.Key(key), (*clerk).Note, secret))
	}
	const title = "keyed clerks, 1 shard on 1 node"
	s.settles(lines(title, fmt.Sprintf("2 active keys; the busiest is %q, which has handled 2 messages", odd)), "why")

	check(actor.Do(ctx, set.Key("ann"), (*clerk).Plan, secret))
	s.settles(regexp.MustCompile(`\nann +0 +0 +\d+ +\S+ +Hold\n`), "ps", "clerks")
	check(actor.Tell(ctx, set.Key("ann"), (*clerk).Note, secret), actor.Do(ctx, set.Key("bob"), (*clerk).Pass, "ann"))

	b := browser.New(t)
	b.Open(s.troupe("web", "clerks").start().await(1, pageAddress)[0])
	b.Shows("#key-counts", "active 3 unsaved writes 0 undelivered posts 1 overdue reminders 1")
	b.Shows("#keys", "ann 0 2 2", fmt.Sprintf("%q 0 0 2", odd))
	b.Shows("#why", `busy key "ann" of shard 0 has been in Hold`)

	// From here on the store hears no write.
	nc := must(nats.Connect(url))
	defer nc.Close()
	js := must(jetstream.New(nc))
	config := must(js.Stream(ctx, "troupe-troupe_clerks")).CachedInfo().Config
	config.Subjects = []string{"elsewhere"}
	must(js.UpdateStream(ctx, config))
	check(actor.Tell(ctx, set.Key("bob"), (*clerk).Note, secret))
	b.Shows("#key-counts", "unsaved writes 1")
	s.settles(lines(title,
		`busy: key "ann" of shard 0 has been in Hold for TIME, and has 2 messages waiting`,
		`pending: 1 key with unsaved writes, for which replies wait; see key "bob"`,
		`pending: 1 post not yet delivered; see key "bob"`,
		`overdue: 1 reminder due and not yet handled; see key "ann"`,
		`3 active keys; the busiest is "ann", which has handled 2 messages`,
	), "why")
	s.settles(regexp.MustCompile(`\nclerks +keyed +1 +1 +2 .*\n\nSET +ACTIVE KEYS .*\nclerks +3 +1 +1 +1 +ann\n`), "ps")
}

func TestToolsShowKeysThatCannotBeCreated(t *testing.T) {
	t.Parallel()
	s, ctx := scene{troupe(t), []string{serverURL(t)}}, t.Context()
	node := must(embedded.Start(ctx, embedded.Config{
		URL: s.env[0][len("NATS_URL="):], Bus: natsbus.Config{Node: "bad", DeadAfter: patience, Logger: slog.New(slog.DiscardHandler)},
	}))
	defer func() { _ = node.Close(ctx) }()
	var mended atomic.Bool
	set := must(actor.SpawnKeyed(ctx, node.System(), 2, func(context.Context, string) (*clerk, error) {
		if !mended.Load() {
			return nil, errors.New("no database")
		}
		return new(clerk), nil
	}, actor.Name("clerks"), actor.Durable()))
	keys := []string{"bob", "ann", "bob"}
	for _, key := range keys {
		if actor.Do(ctx, set.Key(key), (*clerk).Note, secret) == nil {
			t.Fatalf("%s was created", key)
		}
	}
	const title = "keyed clerks, 2 shards on 1 node"
	s.settles(lines(title, `failed: 2 keys cannot be created; see key "ann" on bad: no database`, "0 active keys"), "why")
	row := regexp.MustCompile(`\nSET +FAILING KEYS .*\nclerks +2 +ann +bad +no database\n`)
	s.settles(row, "ps")
	s.settles(row, "ps", "clerks")

	mended.Store(true)
	for _, key := range keys {
		natstest.Eventually(t, "the end of the back-off", func() bool { return actor.Do(ctx, set.Key(key), (*clerk).Note, secret) == nil })
	}
	s.settles(regexp.MustCompile(`^`+title+`\n  2 active keys`), "why")

	// The store counts what troupe keys does, under the same name.
	for _, list := range []string{"store", "keys"} {
		s.settles(regexp.MustCompile(`^.* MESSAGES.*\n(.*\n)*(set +)?clerks `), list)
	}
}
