package topology

// A Key attaches a typed value to a communicator on this rank. [Comm.Dup] inherits it.
type Key[T any] struct {
	_ byte // gives each key an address of its own
}

// NewKey returns a key that is unlike any other.
func NewKey[T any]() *Key[T] { return new(Key[T]) }

// Set attaches v to c, in place of any earlier value.
func (k *Key[T]) Set(c *Comm, v T) { c.insides().SetValue(k, v) }

// Get returns the value attached to c, and whether there is one.
func (k *Key[T]) Get(c *Comm) (T, bool) {
	value, ok := c.insides().Value(k)
	v, _ := value.(T) // fails only for a nil interface, which is T's zero
	return v, ok
}
