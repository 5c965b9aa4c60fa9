package actor_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/natsbus"
)

func TestErrorsIsTakesATargetWhoseTextPanics(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, _ := s.spawn()
		if err := actor.Do(s.ctx, ref, (*probe).Refuse, "no"); err == nil || errors.Is(err, &fs.PathError{}) {
			s.Errorf("got %v", err)
		}
	})
}

type registrar struct{}

type signup struct {
	UserID int `json:"user_id"`
	Gain   float32
	Addr   netip.Addr
	Since  time.Time
}

func (registrar) Describe(_ context.Context, s signup) (string, error) {
	return fmt.Sprint(s.UserID, s.Gain, s.Addr, s.Since.Unix()), nil
}

func (registrar) Latin(context.Context, struct{}) ([]any, error) {
	return []any{"caf\xe9", "café", []float64{0.5}, map[string]string{"\xff": "\xfe"}}, nil
}

func (registrar) Count(_ context.Context, blocks []struct{ Block [32 << 10]byte }) (int, error) {
	return len(blocks), nil
}

func (registrar) Rows(context.Context, [][]byte) ([][]byte, error) {
	return slices.Repeat([][]byte{make([]byte, 1<<20)}, 500), nil
}

func newRegistrar(context.Context) (registrar, error) { return registrar{}, nil }

// takesLittle fails the test if f allocates as much as one copy of the value that it should refuse.
func takesLittle(t testing.TB, f func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 300<<20 {
		t.Errorf("refusing took %d MiB", (after.TotalAlloc-before.TotalAlloc)>>20)
	}
}

func TestRowsThatShareMemoryAreRefusedAtTheLimit(t *testing.T) {
	s := twoNodes(t, func(cfg *natsbus.Config) { cfg.MaxMessage = 2 << 20 })
	local, err := actor.Spawn(s.ctx, s.host, newRegistrar)
	s.ok(err)
	ref := seenFrom(s, s.caller, local)
	takesLittle(t, func() {
		rows, _ := registrar{}.Rows(s.ctx, nil)
		_, err = actor.Ask(s.ctx, ref, registrar.Rows, rows)
		s.fails(err, natsbus.ErrTooLarge)
		_, err = actor.Ask(s.ctx, ref, registrar.Rows, nil)
		s.fails(err, natsbus.ErrTooLarge, actor.ErrOutcomeUnknown)
	})
}

func serveRegistrar(t *testing.T) (request func(subject, body, contentType string) string) {
	f := newFleet(t, 1, 1)
	_, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 1, newRegistrar, actor.Name("registrar"))
	f.ok(err)
	return f.outsider()
}

func TestTinyBodiesCannotStandForHugeMessages(t *testing.T) {
	request := serveRegistrar(t)
	takesLittle(t, func() {
		for contentType, body := range map[string]string{
			"application/json":    "[" + strings.Repeat("{},", 10_000) + "{}]",
			"application/msgpack": "\xdc\x27\x10" + strings.Repeat("\x80", 10_000),
		} {
			if got := request("registrar.0.Count", body, contentType); !strings.HasPrefix(got, "400 ") || !strings.Contains(got, "times the memory") {
				t.Errorf("%s: got %.200q", contentType, got)
			}
		}
	})
}

// python returns a function that evaluates expressions, and gives what each prints.
func python(t *testing.T) func(expressions ...string) []string {
	for _, program := range []string{"python3", "/usr/bin/python3"} {
		if exec.CommandContext(t.Context(), program, "-c", "import msgpack").Run() != nil {
			continue
		}
		return func(expressions ...string) []string {
			const script = "import json, msgpack, sys\nfor e in sys.argv[1:]: print(eval(e))"
			out, err := exec.CommandContext(t.Context(), program, append([]string{"-c", script}, expressions...)...).CombinedOutput()
			if err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			return strings.Split(string(bytes.TrimSpace(bytes.ReplaceAll(out, []byte("\r"), nil))), "\n")
		}
	}
	t.Skip("no Python with msgpack: install python3-msgpack")
	return nil
}

func TestPythonCallsAPool(t *testing.T) {
	eval, request := python(t), serveRegistrar(t)
	const fields = `"user_id": 7, "gain": 0.3, "Addr": "2001:db8::1234:5678"`
	bodies := eval(
		`msgpack.packb({`+fields+`, "Since": msgpack.Timestamp(60)}).hex()`,
		`json.dumps({`+fields+`, "Since": "1970-01-01T00:01:00Z"}).encode().hex()`)
	var reads []string
	for i, read := range []struct{ contentType, function string }{{"application/msgpack", "msgpack.unpackb"}, {"application/json", "json.loads"}} {
		body, _ := hex.DecodeString(bodies[i])
		for _, reply := range []string{
			request("registrar.0.Describe", string(body), read.contentType),
			request("registrar.0.Latin", "", read.contentType),
		} {
			reads = append(reads, fmt.Sprintf("ascii(%s(bytes.fromhex('%x')))", read.function, reply))
		}
	}
	want := []string{
		`'7 0.3 2001:db8::1234:5678 60'`, `[b'caf\xe9', 'caf\xe9', [0.5], {b'\xff': b'\xfe'}]`,
		`'7 0.3 2001:db8::1234:5678 60'`, `['caf\ufffd', 'caf\xe9', [0.5], {'\ufffd': '\ufffd'}]`,
	}
	if got := eval(reads...); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
