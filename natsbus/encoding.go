package natsbus

import "github.com/troupe/troupe/internal/encoding/codec"

// RegisterEncoding lets a type that the program does not own travel in messages, wherever it lies
// in them, and be stored. The value that a P points to travels as a W, which may be bytes, a struct
// or any other value that troupe can send. Decode fills in a zero value.
//
// P is a pointer type, or an interface that covers every type whose pointer implements it:
//
//	func init() { natsbus.RegisterEncoding(proto.Marshal, proto.Unmarshal) }
//
// An encoding comes before the type's own marshalling methods, and one for a pointer type before
// one for an interface. JSON does not use it.
//
// Every process must register the same encodings, in an init function. RegisterEncoding panics if
// P has one already, or if a type that P covers has been used in a message.
func RegisterEncoding[P, W any](encode func(P) (W, error), decode func(W, P) error) {
	codec.Register(encode, decode)
}
