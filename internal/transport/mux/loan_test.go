package mux_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
)

// lend is send with a loan. It calls meanwhile if that opens, and reports whether it did.
func (h *host) lend(to *host, i int, meanwhile func(*mux.Loan)) (opened bool) {
	const size = 200 << 10
	label := binary.LittleEndian.AppendUint64(nil, uint64(size)<<32|uint64(i))
	data := bytes.Clone(noise[i:][:size])
	var loan mux.Loan
	check(h.t, h.Link(to.Self()).Lend(link.Route{Mailbox: "box"}, [][]byte{label, data}, &loan))
	if opened = loan.Open(); opened {
		meanwhile(&loan)
	}
	loan.End()
	clear(data)
	return opened
}

func TestALentMessageArrivesWhateverHappensDuringTheLoan(t *testing.T) {
	for name, meanwhile := range map[string]func(a, b *host, loan *mux.Loan){
		"nothing": func(*host, *host, *mux.Loan) {},
		"it is acknowledged": func(a, b *host, loan *mux.Loan) {
			a.busy(b, "the acknowledgement", loan.Settled)
		},
		"the connection breaks": func(a, b *host, loan *mux.Loan) {
			loan.Link().Break()
			a.busy(b, "the way back to the relay", loan.Settled)
		},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := newHosts(t, 2, 1, false)
			a, b := hosts[0], hosts[1]
			a.connect(b)
			sent := 0
			// A loan opens only if the link has sent all else, and the socket takes the whole message.
			for opened := false; !opened; {
				if sent == 1000 {
					t.Fatal("no loan has opened")
				}
				resume := a.PauseDelivery() // or the acknowledgement may come before the loan opens
				opened = a.lend(b, sent, func(loan *mux.Loan) {
					resume()
					meanwhile(a, b, loan)
				})
				if sent++; !opened {
					resume()
					a.busy(b, "the message", func() bool { return b.got.Load() == int64(sent) })
				}
			}
			a.send(b, "box", sent, 10)
			a.busy(b, "the messages", func() bool { return b.got.Load() == int64(sent+1) })
		})
	}
}
