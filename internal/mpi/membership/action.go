package membership

// An Action is something for the owner of a view to do.
type Action[T any] struct {
	Op    Op
	Peer  T // for the ops that have one
	Kind  Kind
	Body  []byte // shared between actions
	Cause error
}

// An Op is a kind of action.
type Op uint8

// The ops up to NotifyEvicted have a Peer.
const (
	Send          Op = iota // send a message of that Kind and Body
	SendIfLinked            // likewise, but open no link for it
	Connect                 // open the link now
	Watch                   // notice if the peer falls silent
	Unwatch                 // undo Watch
	NotifyEvicted           // send Evicted, at most once on a link

	NoteFinish // ranks have finished, so those who wait must look again
	NoteFault  // ranks have failed or are lost, so those who wait must look again
	Fail       // the job has failed here, with Cause; at most once
	Prompt     // call Progress soon
)

// Actions yields what is to be done, once and in order. The loop must not call the view.
func (v *View[T]) Actions(yield func(Action[T]) bool) {
	for _, a := range v.actions {
		if !yield(a) {
			break
		}
	}
	clear(v.actions)
	v.actions = v.actions[:0]
}

func (v *View[T]) do(op Op) { v.actions = append(v.actions, Action[T]{Op: op}) }

func (v *View[T]) doTo(op Op, p *Peer[T]) {
	v.actions = append(v.actions, Action[T]{Op: op, Peer: p.owner})
}

func (v *View[T]) send(p *Peer[T], kind Kind, body []byte) { v.sendBy(Send, p, kind, body) }

func (v *View[T]) sendBy(op Op, p *Peer[T], kind Kind, body []byte) {
	if !p.Silenced() {
		v.actions = append(v.actions, Action[T]{Op: op, Peer: p.owner, Kind: kind, Body: body})
	}
}

// sendToRun sends to the other nodes of the view's own run.
func (v *View[T]) sendToRun(kind Kind) {
	for _, p := range v.config.Nodes {
		if p != v.self {
			v.send(p, kind, nil)
		}
	}
}
