package natsbus_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

func TestOpenRefusesWhatCannotWork(t *testing.T) {
	s := natstest.Server(t)
	nc, long := natstest.Connect(t, s), strings.Repeat("x", 257)
	for field, cfg := range map[string]natsbus.Config{
		"Namespace": {Namespace: long}, "Node": {Node: long}, "DeadAfter": {DeadAfter: 10},
		"MaxMessage": {MaxMessage: -1}, "MailboxBytes": {MailboxBytes: -1},
	} {
		_, err := natsbus.Open(t.Context(), nc, cfg)
		wantText(t, err, "Config."+field)
	}
	nc.Close()
	for cause, nc := range map[string]*nats.Conn{
		"nil":         nil,
		"closed":      nc,
		"NoEcho":      natstest.Connect(t, s, nats.NoEcho()),
		"max_payload": natstest.Connect(t, natstest.Server(t, natstest.MaxPayload(256))),
	} {
		_, err := natsbus.Open(t.Context(), nc, natsbus.Config{})
		wantText(t, err, cause)
	}

	proxy := natstest.NewProxy(t, natstest.Addr(s))
	nc = natstest.Connect(t, proxy)
	proxy.Stall()
	if _, err := natsbus.Open(within(t, 20*time.Millisecond), nc, natsbus.Config{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestBadMessagesAreRefusedAndTheLinkLivesOn(t *testing.T) {
	s := natstest.Server(t)
	a, b := start(t, s, natsbus.Config{MaxMessage: 100}), start(t, s, natsbus.Config{})
	l := a.Link(b.Self())
	for _, path := range []string{"", ".", "a.", ".a", "a..b", "a b", "a\r\nPUB", "a.*", "a.>", "@link", "@link.a", strings.Repeat("x", 4000)} {
		_, err := a.Subscribe(path, func(natsbus.Node, []byte) {})
		for i, err := range []error{err, l.Post(path), l.Request("box", path), l.Send(t.Context(), path), a.Announce(path, nil)} {
			if err == nil {
				t.Errorf("call %d accepted %.20q", i, path)
			}
		}
	}
	err := l.Send(t.Context(), "box", make([]byte, 100), []byte{1})
	if wantText(t, err, "101 bytes, and the limit is 100"); !errors.Is(err, natsbus.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
	wantText(t, a.Link(natsbus.Node{}).Post("box"), "no node")

	// The longest subjects that are accepted get through.
	half := strings.Repeat("x", 2000)
	for l.Request(half, half) != nil {
		half = half[1:]
	}
	if m := next(t, b.messages); m.Mailbox != half {
		t.Errorf("got a message for %q", m.Mailbox)
	}
}

func TestToken(t *testing.T) {
	for name, want := range map[string]string{"a-Z_9": "a-Z_9", "a.b *>": "a%2Eb%20%2A%3E", "@é%\n": "%40%C3%A9%25%0A", "": "", strings.Repeat("x", 257): ""} {
		if got, err := natsbus.Token(name); got != want || (err != nil) != (want == "") {
			t.Errorf("Token(%q) = %q, %v", name, got, err)
		}
	}
}

// permit gives a server one user, whom every connection is taken for.
func permit(publish, subscribe natsserver.SubjectPermission) natstest.Option {
	return func(o *natsserver.Options) {
		o.NoAuthUser = "user"
		o.Users = []*natsserver.User{{Username: "user", Permissions: &natsserver.Permissions{Publish: &publish, Subscribe: &subscribe}}}
	}
}

func allow(subjects ...string) natsserver.SubjectPermission {
	return natsserver.SubjectPermission{Allow: subjects}
}

func TestTheDocumentedPermissionsSuffice(t *testing.T) {
	s := natstest.Server(t, permit(allow("troupe.>"), allow("troupe.>")))
	a, b := start(t, s, natsbus.Config{}), start(t, s, natsbus.Config{})
	check(t, a.Link(b.Self()).Request("box", "back", make([]byte, 3<<20)))
	next(t, b.messages)
	check(t, errors.Join(a.Conn().LastError(), b.Conn().LastError()))

	s = natstest.Server(t, natstest.JetStream(t), permit(allow(
		"troupe.>", "$KV.troupe-troupe.>", "$JS.API.INFO",
		"$JS.API.STREAM.INFO.KV_troupe-troupe", "$JS.API.STREAM.CREATE.KV_troupe-troupe",
		"$JS.API.STREAM.MSG.GET.KV_troupe-troupe", "$JS.API.STREAM.PURGE.KV_troupe-troupe",
	), allow("troupe.>", "_INBOX.>")))
	a = start(t, s, natsbus.Config{})
	must(a.Decide(t.Context(), "key", nil))
	must(a.Decide(t.Context(), "key", nil))
	check(t, errors.Join(a.Forget(t.Context(), "key"), a.Conn().LastError()))
}

func TestMissingPermissionsAreReported(t *testing.T) {
	t.Parallel()
	refused := func(err error) {
		t.Helper()
		if wantText(t, err, "allow this user"); !errors.Is(err, nats.ErrPermissionViolation) {
			t.Errorf("got %v", err)
		}
	}
	all := allow(">")
	for _, some := range []natsserver.SubjectPermission{allow("other.>"), allow("troupe.node.>"), allow("troupe.all.>")} {
		for _, option := range []natstest.Option{permit(some, all), permit(all, some)} {
			_, err := natsbus.Open(t.Context(), natstest.Connect(t, natstest.Server(t, option)), natsbus.Config{})
			refused(err)
		}
	}

	s := natstest.Server(t, permit(natsserver.SubjectPermission{Deny: []string{"troupe.node.*.secret"}}, all))
	a, b := start(t, s, natsbus.Config{}), start(t, s, natsbus.Config{})
	check(t, a.Link(b.Self()).Post("secret"))
	err := next(t, a.losses)
	wantLoss(t, err, b.Self(), natsbus.Blocked)
	refused(err)

	for _, option := range []natstest.Option{permit(allow("troupe.>"), all), permit(all, allow("troupe.>"))} {
		_, err = start(t, natstest.Server(t, natstest.JetStream(t), option), natsbus.Config{}).Decide(t.Context(), "key", nil)
		refused(err)
	}
}
