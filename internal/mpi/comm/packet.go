package comm

import (
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/natsbus"
)

// controlMailbox takes the packets that belong to no communicator.
const controlMailbox = "@job"

// A runID names one run of a job, or one turn of a series.
type runID struct{ id, turn uint64 }

type packetKind byte

// Packets are routed by their header alone. Their subjects are for people who watch.
const (
	packetBootstrap   packetKind = iota + 1 // a bootstrap.Message, to a ticket
	packetRendezvous                        // a rendezvous.Message, to a merge driver
	packetCancelMerge                       // to a merge driver: a rank of your group has given up

	// To a job's view: package membership says what they mean.
	packetFollow
	packetUnfollow
	packetMergeFailed
	packetFinished
	packetFailed
	packetGone
	packetLost
	packetEvicted
	packetAbort
	packetDone
	packetEnd

	// To a job's stall watch.
	packetPoll  // from the coordinator: are you stuck?
	packetStuck // to the coordinator: the answer

	packetSenders // to a job: my ranks have returned, and these lines have sent their messages
	packetProbe   // to a job with a profile: how far your clock seems behind mine
	packetProfile // to the coordinator: my part of the profile

	// To a group, whose address follows the header.
	packetMessage    // a message from rank to rank
	packetCredit     // repays a sender
	packetRound      // a step of a collective
	packetService    // for the Service of a process
	packetAgreement  // a step of Shrink or Agree
	packetRevoke     // the group is revoked
	packetCheckMerge // I have this merged group: did your call succeed too?
	packetInquire    // which of your ranks have not come to this collective?
	packetAbsent     // the answer
	packetIntroduce  // later addresses start at this Dup
)

// A packet is a message whose header has been read.
type packet struct {
	link     *natsbus.Link
	kind     packetKind
	to, from runID
	size     int // of the whole message, from whose start data is aligned
	body     wire.Reader
	memory   *recyclable // set if that is worth recycling
}

// headerRoom is a stack buffer that holds most headers.
type headerRoom [96]byte

func appendHeader(b []byte, kind packetKind, to, from runID) []byte {
	b = appendRun(append(b, byte(kind)), to)
	if b = wire.AppendBool(b, from != to); from != to {
		b = appendRun(b, from)
	}
	return b
}

func parse(m natsbus.Message) (packet, error) {
	pkt := packet{link: m.Link, size: len(m.Data), body: wire.Read(m.Data)}
	pkt.kind = packetKind(pkt.body.Byte())
	pkt.memory = newRecyclable(m, pkt.kind)
	pkt.to = readRun(&pkt.body)
	if pkt.from = pkt.to; pkt.body.Bool() {
		pkt.from = readRun(&pkt.body)
	}
	return pkt, pkt.body.Err()
}

func appendRun(b []byte, run runID) []byte {
	return wire.AppendUint(wire.AppendID(b, run.id), run.turn)
}

func readRun(r *wire.Reader) runID { return runID{r.ID(), r.Uint()} }
