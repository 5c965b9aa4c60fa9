package comm

import (
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/natsbus"
)

// controlMailbox takes the frames that belong to no communicator.
const controlMailbox = "@job"

// A runID names one run of a job, or one turn of a series.
type runID struct{ id, turn uint64 }

type frameKind byte

// Frames are routed by their header alone. Their subjects are for people who watch.
const (
	frameLobby      frameKind = iota + 1 // a lobby.Message, to a ticket
	frameRendezvous                      // a rendezvous.Message, to an envoy
	frameRecall                          // to an envoy: a rank of your group has given up

	// To a job.
	frameFollow    // tell me when your ranks finish or fail
	frameUnfollow  // I need no more news
	frameDisown    // my ranks are not in the communicator that you have merged
	frameFinished  // these ranks of mine returned nil
	frameFailed    // this rank of mine failed, and my job goes on
	frameGone      // my run is over
	frameLost      // that node of our job is lost
	frameDismissal // I have given you up
	frameAbort     // my job has failed
	frameDone      // to the coordinator: all my ranks have returned
	frameEnd       // from the coordinator: all ranks have returned
	framePoll      // from the coordinator: are you stuck?
	frameStuck     // to the coordinator: the answer

	// To a group, whose address follows the header.
	frameMessage   // a message from rank to rank
	frameCredit    // repays a sender
	frameRound     // a step of a collective
	frameService   // for the Service of a process
	frameAgreement // a step of Shrink or Agree
	frameRevoke    // the group is revoked
	frameGreet     // I have this merged group: did your call succeed too?
	frameInquire   // which of your ranks have not come to this collective?
	frameAbsent    // the answer
)

// A frame is a message whose header has been read.
type frame struct {
	link     *natsbus.Link
	kind     frameKind
	to, from runID
	size     int // of the whole message, from whose start data is aligned
	body     wire.Reader
	large    *natsbus.Message // set if the memory is worth recycling
}

const largeFrame = 32 << 10

// headerRoom is a stack buffer that holds most headers.
type headerRoom [96]byte

func appendHeader(b []byte, kind frameKind, to, from runID) []byte {
	b = appendRun(append(b, byte(kind)), to)
	if b = wire.AppendBool(b, from != to); from != to {
		b = appendRun(b, from)
	}
	return b
}

func parse(m natsbus.Message) (frame, error) {
	f := frame{link: m.Link, size: len(m.Data), body: wire.Read(m.Data)}
	if len(m.Data) >= largeFrame {
		f.large = new(m)
	}
	f.kind = frameKind(f.body.Byte())
	f.to = readRun(&f.body)
	if f.from = f.to; f.body.Bool() {
		f.from = readRun(&f.body)
	}
	return f, f.body.Err()
}

func appendRun(b []byte, run runID) []byte {
	return wire.AppendUint(wire.AppendID(b, run.id), run.turn)
}

func readRun(r *wire.Reader) runID { return runID{r.ID(), r.Uint()} }
