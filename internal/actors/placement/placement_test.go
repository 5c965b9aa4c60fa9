package placement

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func counts(t *Table) map[uint64]int {
	n := map[uint64]int{}
	for rank := range t.Size {
		n[t.At(rank).Owner]++
	}
	return n
}

func handovers(t *Table) (all []Handover) {
	for _, m := range t.Plan() {
		for rank := m.Start; rank < m.End; rank++ {
			all = append(all, Handover{rank, t.At(rank).Epoch, m.To})
		}
	}
	return all
}

func host(id uint64) Host {
	return Host{ID: id, Node: "n", NodeID: id, Lease: time.Second, Mailbox: 1}
}

func TestChurnKeepsEpochsGrowingAndEndsEven(t *testing.T) {
	for seed := range uint64(testkit.Size(30, 300)) {
		rng := rand.New(rand.NewPCG(seed, 0))
		table, epoch := New(1, 1+rng.IntN(40)), uint64(0)
		step := func(change func(*Table) *Table) {
			epoch++
			next := change(table).Adopt(epoch)
			if again := change(next).Adopt(epoch); again != next {
				t.Fatalf("seed %d: a change applied twice turned %+v into %+v", seed, next, again)
			}
			for rank := range table.Size {
				was, is := table.At(rank), next.At(rank)
				if is.Owner != 0 && is.Epoch != epoch && (is.Owner != was.Owner || is.Epoch != was.Epoch) ||
					is.Epoch == epoch && is.Prior != 0 && is.Prior != was.Epoch || is.Owner == 0 && next.Staying() > 0 {
					t.Fatalf("seed %d: rank %d went from %+v to %+v in epoch %d", seed, rank, was, is, epoch)
				}
			}
			if decoded, err := Decode(next.Append(nil)); err != nil || len(next.Hosts) > 0 && !reflect.DeepEqual(decoded, next) {
				t.Fatalf("seed %d: %+v came back as %+v, %v", seed, next, decoded, err)
			}
			table = next
		}
		var stale []Handover
		for range 60 {
			id, some := 1+rng.Uint64N(8), stale[:rng.IntN(len(stale)+1)]
			namesake := host(1 + rng.Uint64N(8))
			namesake.Identity = "pod"
			step([]func(*Table) *Table{
				func(t *Table) *Table { return t.Join(host(id)) },
				func(t *Table) *Table { return t.Leave(id) },
				func(t *Table) *Table { return t.Remove(id) },
				func(t *Table) *Table { return t.Hand(some, epoch) },
				func(t *Table) *Table { return t.Replace(id, namesake, epoch) },
			}[rng.IntN(5)])
			if rng.IntN(2) == 0 {
				stale = handovers(table)
			}
		}
		step(func(t *Table) *Table { return t.Join(host(9)) })
		last := handovers(table)
		step(func(t *Table) *Table { return t.Hand(last, epoch) })
		share := table.Size / table.Staying()
		for _, h := range table.Hosts {
			if n := counts(table)[h.ID]; h.Leaving && n > 0 || !h.Leaving && (n < share || n > share+1) || table.Plan() != nil {
				t.Fatalf("seed %d: host %d has %d ranks in %+v", seed, h.ID, n, table)
			}
		}
	}
}

func TestOnlyTheShareOfTheHostThatComesOrGoesMoves(t *testing.T) {
	for size := 1; size < 50; size++ {
		table := New(1, size).Join(host(1)).Adopt(1)
		for id := uint64(2); id < 9; id++ {
			table = table.Join(host(id))
			moves := handovers(table)
			if table = table.Hand(moves, id); len(moves) != size/int(id) || counts(table)[id] != len(moves) || table.At(0).Owner != 1 {
				t.Fatalf("%d ranks: host %d caused the moves %v", size, id, moves)
			}
			for _, h := range table.Hosts {
				if moves := handovers(table.Leave(h.ID)); len(moves) != counts(table)[h.ID] {
					t.Fatalf("%d ranks: the leaving of host %d of %d causes the moves %v", size, h.ID, id, moves)
				}
			}
		}
	}
}

func TestLargestPoolHasASmallRecord(t *testing.T) {
	table := New(1, MaxSize)
	for id := uint64(1); id <= 100; id++ {
		table = table.Join(host(id))
	}
	if n := len(table.Adopt(1).Remove(7).Adopt(2).Append(nil)); n > 8<<10 {
		t.Errorf("the record has %d bytes", n)
	}
}

func TestDamagedRecordsAreRefusedOrHarmless(t *testing.T) {
	good := New(1, 9).Join(host(1)).Join(host(2)).Adopt(1).Append(nil)
	if _, err := Decode(append([]byte{format + 1}, good[1:]...)); err == nil || !strings.Contains(err.Error(), "same release") {
		t.Errorf("another format: got %v", err)
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for n := range good {
		if _, err := Decode(good[:n]); err == nil {
			t.Errorf("the first %d bytes were accepted", n)
		}
		for range 50 {
			data := append([]byte{}, good...)
			data[n] = byte(rng.Uint32())
			if table, err := Decode(data); err == nil && table.Adopt(2).At(table.Size-1).End != table.Size {
				t.Errorf("%v gave %+v", data, table)
			}
		}
	}
}

// Records outlast the processes that wrote them, and hosts of two releases share them.
func TestStoredFormat(t *testing.T) {
	const stored = "\x01" + "\x07\x00\x00\x00\x00\x00\x00\x00" + "\x04" + // format, ID, version
		"\x01" + "\x02\x00\x00\x00\x00\x00\x00\x00" + "\x01n" + "\x03\x00\x00\x00\x00\x00\x00\x00" + "\x01\x00\x64\x0a\x02" + // a host
		"\x02" + "\x02\x01\x09\x08" + "\x03\x00\x00\x00" // two spans
	want := &Table{
		ID: 7, Version: 4, Size: 5, Legacy: true,
		Hosts: []Host{{ID: 2, Node: "n", NodeID: 3, ViaNATS: true, Lease: 100, Mailbox: 10, Overflow: 2}},
		Spans: []Span{{End: 2, Owner: 2, Epoch: 9, Prior: 8}, {Start: 2, End: 5}},
	}
	if got, err := Decode([]byte(stored)); !reflect.DeepEqual(got, want) || string(want.Append(nil)) != stored {
		t.Errorf("read %+v, %v; wrote %q", got, err, want.Append(nil))
	}
	if got := want.Remove(2).Append(nil); got[0] != stored[0] {
		t.Errorf("a change gave the first release's table the format %d", got[0])
	}
	want.Legacy = false
	identified := "\x02" + stored[1:] + "\x00" + "\x03pod" + "\x05\x00\x00\x00\x00\x00\x00\x00" // the host's index, identity, and whom it replaces
	want.Hosts[0].Identity, want.Hosts[0].Replaces = "pod", 5
	if got, err := Decode([]byte(identified)); !reflect.DeepEqual(got, want) || string(want.Append(nil)) != identified {
		t.Errorf("read %+v, %v; wrote %q", got, err, want.Append(nil))
	}
}
