package frame

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

func TestFramesSurviveTheWire(t *testing.T) {
	h := Header{Flags: Ask | Gap, Round: 1, Missed: 2, Node: 3, From: 4, To: 5, Seq: 6, Ack: 7, Window: 8, Backlog: 9}
	for h.Kind = Data; h.Kind <= Offer; h.Kind++ {
		want := Frame{Header: h, Version: Oldest, Highest: Version, Body: []byte("body")}
		if h.Kind != Data {
			want.Name = "alpha"
		}
		head := Append(nil, &h, "alpha")
		var got Frame
		if err := got.Decode(append(head, want.Body...)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
		for n := range head {
			if got.Decode(head[:n]) == nil {
				t.Errorf("accepted %d of the %d bytes of kind %d", n, len(head), h.Kind)
			}
		}
	}
}

func TestImpossibleFramesAreRefused(t *testing.T) {
	for what, b := range map[string][]byte{
		"an unknown kind": Append(nil, &Header{Kind: Offer + 1}, "a"),
		"no name":         Append(nil, &Header{Kind: Status}, ""),
		"a long name":     Append(nil, &Header{Kind: Status}, strings.Repeat("a", MaxName+1)),
	} {
		if new(Frame).Decode(b) == nil {
			t.Errorf("accepted %s", what)
		}
	}
}

// assemble feeds a stream to an Assembler in pieces of the sizes that cut gives. The size also
// decides whether a piece may be kept, is overwritten afterwards, or lies in the Assembler's own room.
func assemble(stream []byte, cut func() int) (messages [][]byte) {
	var a Assembler
	for len(stream) > 0 {
		n := min(cut(), len(stream))
		piece, next, buffer := stream[:n], a.Next, []byte(nil)
		switch room := a.Room(); {
		case n%3 == 1 && len(room) >= n:
			piece, next = room[:copy(room, piece)], a.NextCopy
		case n%3 == 2:
			buffer = bytes.Clone(piece)
			piece, next = buffer, a.NextCopy
		}
		for len(piece) > 0 {
			message, rest, ok := next(piece)
			if ok {
				messages = append(messages, message)
			}
			piece = rest
		}
		clear(buffer)
		stream = stream[n:]
	}
	return messages
}

func TestAStreamMayBeCutAnywhere(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	rng := rand.New(source)
	for range 300 {
		var stream []byte
		want := make([][]byte, 20)
		for i := range want {
			want[i] = make([]byte, rng.IntN(1<<rng.IntN(13)))
			_, _ = source.Read(want[i])
			stream = append(AppendLength(stream, len(want[i])), want[i]...)
		}
		most := 1 << rng.IntN(15)
		got := assemble(stream, func() int { return 1 + rng.IntN(most) })
		for _, m := range got {
			clear(m[len(m):cap(m)]) // which must not reach into the next
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("pieces of up to %d bytes gave other messages", most)
		}
		for _, m := range got {
			if len(m) >= Aligned && !aligned(m) {
				t.Fatalf("a message of %d bytes is misaligned", len(m))
			}
		}
	}
}

func TestAMessageMayBeDivertedAndTakenBackAtAnyPoint(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	rng := rand.New(source)
	for range 500 {
		want := make([]byte, 100+rng.IntN(5000))
		_, _ = source.Read(want)
		var (
			a         Assembler
			got, tail []byte
		)
		for stream := append(AppendLength(nil, len(want)), want...); len(stream) > 0; {
			n := min(1+rng.IntN(400), len(stream))
			got, _, _ = a.Next(bytes.Clone(stream[:n]))
			stream = stream[n:]
			switch first, size := a.Begun(); {
			case got != nil || rng.IntN(4) > 0:
			case first != nil:
				tail = make([]byte, int(size)-rng.IntN(len(first)+1))
				a.Divert(tail)
			default:
				a.Undivert()
				clear(tail)
				tail = nil
			}
		}
		if !bytes.Equal(append(got, tail...), want) {
			t.Fatalf("a message of %d bytes became %d and a tail of %d, or is damaged", len(want), len(got), len(tail))
		}
	}
}

func TestAFalseLengthCostsLittle(t *testing.T) {
	stream := append(AppendLength(nil, 1<<30), make([]byte, 1<<20)...)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	assemble(stream, func() int { return 4096 })
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; spent > 1<<20 {
		t.Errorf("1 MiB of a supposed 1 GiB cost %d bytes", spent)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(append(Append(nil, &Header{Kind: Data}, ""), 2, 'h', 'i', 0), uint8(1))
	f.Add(append(AppendLength(Append(nil, &Header{Kind: Data}, ""), 300), make([]byte, 300)...), uint8(7))
	f.Add(AppendLength(Append(nil, &Header{Kind: Announce}, "alpha"), 1<<30), uint8(3))
	f.Fuzz(func(t *testing.T, b []byte, piece uint8) {
		var got, again Frame
		if got.Decode(b) != nil || got.Version != Oldest || got.Highest != Version {
			return
		}
		if err := again.Decode(append(Append(nil, &got.Header, got.Name), got.Body...)); err != nil || !reflect.DeepEqual(got, again) {
			t.Fatalf("%+v came back as %+v, %v", got, again, err)
		}
		whole := assemble(got.Body, func() int { return len(b) })
		cut := assemble(got.Body, func() int { return int(piece) + 1 })
		if !reflect.DeepEqual(whole, cut) || len(bytes.Join(cut, nil)) > len(b) {
			t.Fatalf("whole, the body holds %q; in pieces, %q", whole, cut)
		}
	})
}
