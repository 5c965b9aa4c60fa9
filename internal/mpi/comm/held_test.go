package comm

import (
	"slices"
	"testing"
)

func TestAHeldPacketComesBackOnce(t *testing.T) {
	var p heldPackets
	hold := func(id uint64, size int) { p.add(id, heldPacket{packet: packet{size: size}, serial: p.serial}) }
	want := func(got []heldPacket, sizes ...int) {
		t.Helper()
		if !slices.EqualFunc(got, sizes, func(h heldPacket, size int) bool { return h.size == size }) {
			t.Fatalf("got %+v, want the packets of sizes %v", got, sizes)
		}
	}
	first := p.begin()
	hold(7, 1)
	hold(8, 2)
	second, third := p.begin(), p.begin()
	hold(7, 3)
	hold(8, 4)
	hold(8, 5)
	want(p.end(second))
	want(p.take(7), 1, 3)
	want(p.take(7))
	want(p.end(first), 2)
	want(p.end(third), 4, 5)
	want(p.take(8))
}

func TestAnAddressDoesNotGrowWithAChainOfDups(t *testing.T) {
	l := &lineage{kind: kindWorld}
	for depth := range 1000 {
		if l = l.child(kindDup, 1, 0); len(l.appendAddress(nil)) > 8+anchorEvery {
			t.Fatalf("at depth %d it has %d bytes", depth, len(l.appendAddress(nil)))
		}
	}
}
