package natsbus_test

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/troupe/troupe/internal/natstest"
	"github.com/troupe/troupe/natsbus"
)

func TestMessagesOfEverySizeArriveWholeAndInOrder(t *testing.T) {
	noise := make([]byte, 3<<20)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	sizes := []int{0, 1, 254, 255, 256, 1023, 1024, 4031, 4032, 4033, 8192, 8193, 65471, 65472, 65473, 3, 1 << 20, 3 << 20, 0}
	for name, payload := range map[string]int32{"default": 0, "4KiB": 4096, "512B": 512} {
		t.Run(name, func(t *testing.T) {
			s := natstest.Server(t, natstest.MaxPayload(payload))
			a, b := start(t, s, natsbus.Config{}), start(t, s, natsbus.Config{})
			mailboxes := []string{"x.1", "x.1", "x.1", "y"}
			for _, to := range []*node{b, a} {
				for i, n := range sizes {
					check(t, a.Link(to.Self()).Request(mailboxes[i%4], "back", noise[:n/3], nil, noise[n/3:n]))
				}
				for i, n := range sizes {
					m := next(t, to.messages)
					if !bytes.Equal(m.Data, noise[:n]) || m.Mailbox != mailboxes[i%4] || m.Link != to.Link(a.Self()) {
						t.Fatalf("message %d has %d bytes for %q, want %d", i, len(m.Data), m.Mailbox, n)
					}
					if n >= 1024 && uintptr(unsafe.Pointer(&m.Data[0]))%8 != 0 {
						t.Errorf("the message of %d bytes is misaligned", n)
					}
					clear(m.Data[:cap(m.Data)]) // it is ours, and must not reach into the next
				}
			}
			check(t, a.Close(t.Context()))
			wantLoss(t, next(t, b.losses), a.Self(), natsbus.Left)
		})
	}
}
