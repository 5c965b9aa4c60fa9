package comm

// Grid is the key of the value that marks a Cart's communicator, whose edges come in opposite pairs.
type Grid struct{}
