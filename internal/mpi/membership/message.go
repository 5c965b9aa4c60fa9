package membership

import (
	"math"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// A Kind is a kind of message between views. The owner gives each its number on the wire.
type Kind uint8

// The kinds of message.
const (
	Follow      Kind = iota // tell me when your ranks finish or fail
	Unfollow                // I need no more news
	MergeFailed             // my ranks are not in the communicator that you have merged
	Finished                // these ranks of mine returned nil
	Failed                  // this rank of mine failed, and my job goes on
	Gone                    // my run is over
	Lost                    // that node of our job is lost
	Evicted                 // I have given you up
	Abort                   // my job has failed
	Done                    // to the coordinator: all my ranks have returned
	End                     // from the coordinator: all ranks have returned
)

// Receive handles a message, and leaves in r whether it was garbled. One from a peer that is silenced
// is ignored: see [View.OwesNotice].
func (v *View[T]) Receive(from *Peer[T], kind Kind, r *wire.Reader) {
	if listed := v.foreign[from.address]; listed != nil && from.Foreign() {
		from = listed // a merge may have listed the sender since it was looked up
	}
	if from.Silenced() {
		return
	}
	switch kind {
	case Follow:
		from.follows = true
		v.list(from)
		v.catchUp(from)
	case Unfollow:
		if from.follows = false; from.Foreign() && !from.claimed {
			v.letGo(from)
		}
	case MergeFailed:
		if cause := fault.Read(r); cause != nil && from.Foreign() {
			v.lose(from, cause, false)
		}
	case Finished:
		v.markFinished(from, r.Ints(math.MaxInt32))
	case Failed:
		if rank, err := r.Int(), fault.Read(r); err != nil {
			v.markFailed(from, rank, err)
		}
	case Gone:
		v.hearGone(from)
	case Lost:
		if index, cause := r.Below(len(v.config.Nodes)), fault.Read(r); cause != nil && !from.Foreign() {
			v.Expel(v.config.Nodes[index], cause)
		}
	case Evicted:
		v.Dropped(from)
	case Abort:
		v.hearAbort(from, fault.Read(r))
	case Done:
		from.done = true
		v.do(Prompt)
	case End:
		v.end()
	default:
		r.Reject()
	}
}

func (v *View[T]) hearGone(p *Peer[T]) {
	p.gone = true
	v.depart(p)
	v.do(NoteFinish)
	if p == v.reported {
		v.end()
	}
}

func (v *View[T]) hearAbort(p *Peer[T], cause error) {
	switch {
	case cause == nil:
	case p.Foreign():
		v.depart(p)
		v.lose(p, cause, false)
	default:
		// A peer that hears it second-hand still hears it before this node's goodbye, and so does
		// not take that for the cause.
		v.abort(cause, SendIfLinked)
	}
}

// numberAndCause is the body of Failed and of Lost.
func numberAndCause(n int, cause error) []byte { return fault.Append(wire.AppendInt(nil, n), cause) }
