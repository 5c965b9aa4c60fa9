package actor_test

import (
	"context"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
)

// outsider returns a function that makes requests as a plain NATS client. It gives the status, if
// there is one, and the body.
func (f *fleet) outsider() func(subject, body, contentType string) string {
	conn, err := nats.Connect(f.cluster.URL())
	f.ok(err)
	f.Cleanup(conn.Close)
	return func(subject, body, contentType string) string {
		request := &nats.Msg{Subject: "troupe.to." + subject, Data: []byte(body)}
		if contentType != "" {
			request.Header = nats.Header{"content-type": {contentType}}
		}
		reply, err := conn.RequestMsgWithContext(f.ctx, request)
		if err != nil {
			return err.Error()
		}
		if code := reply.Header.Get("Nats-Service-Error-Code"); code != "" {
			return code + " " + reply.Header.Get("Nats-Service-Error")
		}
		return string(reply.Data)
	}
}

func (s *tenant) Blank(_ context.Context, n int) (string, error) { return strings.Repeat(" ", n), nil }

func TestPlainClientsCallANamedPool(t *testing.T) {
	inFleets(t, 2, 4, func(f *fleet) {
		f.joinAll(2)
		request := f.outsider()
		for _, c := range [][4]string{
			{"3.Double", "21", "", "42"},
			{"any.Double", "\r\n 21\r\n", "application/json; charset=utf-8", "42"},
			{"0.Double", "", "", "0"},
			{"1.Double", "\x15", "Application/MsgPack", "\x2a"},
			{"2.Note", "5", "", ""},
			{"2.Where", "{}", "", `"Rank":2`},
			{"2.Where", "", "", `"Log":[5]`},
			{"4.Double", "1", "", `404 pool tenants has no rank "4": give 0 to 3`},
			{"-1.Double", "1", "", "404 pool tenants has no rank"},
			{"0", "1", "", "404 the subject names no method"},
			{"0.Triple", "1", "", `404 ask tenants[0]`},
			{"0.MarshalBinary", "", "", `has no method "MarshalBinary"`},
			{"0.Double.x", "1", "", `has no method "Double.x"`},
			{"0.Double", `"one"`, "", "malformed body: Double takes int as application/json"},
			{"0.Double", "1 2", "", "400 "},
			{"0.Double", "\xdd\xff\xff\xff\xff", "application/msgpack", "400 "},
			{"0.Double", "-1", "", "500 refused: -1 is negative"},
			{"0.Blank", "-1", "", "panic: strings: negative Repeat count"},
			{"0.Blank", "2000000", "", "500 the method ran, but its reply of 2000002 bytes cannot be sent"},
		} {
			if got := request("tenants."+c[0], c[1], c[2]); !strings.Contains(got, c[3]) || len(c[3]) < 3 && got != c[3] {
				f.Errorf("%s with %q: got %.200q, want %q", c[0], c[1], got, c[3])
			}
		}
	})
}

func TestPublicSubjectHasTheNameAsOneToken(t *testing.T) {
	f := newFleet(t, 1, 1)
	_, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 1, f.create, actor.Name("a.b *"))
	f.ok(err)
	equal(f.stage, []string{f.outsider()("a%2Eb%20%2A.0.Double", "2", "")}, "4")
}

func TestPlainClientIsToldOfARankBetweenHosts(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2, 2)
	first := f.join(0)
	f.ok(actor.Tell(f.ctx, first.Rank(1), (*tenant).Hold, 0))
	<-f.entered
	f.join(1)
	request := f.outsider()
	f.awaitClosed(first.Rank(1))
	if got := request("tenants.1.Double", "1", ""); !strings.HasPrefix(got, "503 ") {
		t.Errorf("got %q", got)
	}
	f.gate <- struct{}{}
	f.ok(first.WaitHosts(f.ctx, 2))
	equal(f.stage, []string{request("tenants.1.Double", "1", "")}, "2")
}
