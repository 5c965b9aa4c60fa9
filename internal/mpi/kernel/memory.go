package kernel

import "unsafe"

// Stream is copy for a destination that will have left the caches before it is read. It writes past
// them, which spares the processor reading each line that it is about to overwrite. dst and src must
// not overlap.
func Stream(dst, src []byte) {
	const line = 64
	n := min(len(dst), len(src))
	done := min(n, int(-uintptr(unsafe.Pointer(unsafe.SliceData(dst)))%line))
	copy(dst[:done], src)
	done += streamVector(dst[done:n], src[done:n])
	copy(dst[done:n], src[done:])
}

// Swap exchanges the bytes of a with the first of b. They must not overlap.
func Swap(a, b []byte) {
	done := swapVector(a, b[:len(a)])
	for a, b = a[done:], b[done:]; len(a) > 0; {
		var held [256]byte
		n := copy(held[:], a)
		copy(a, b[:n])
		copy(b, held[:n])
		a, b = a[n:], b[n:]
	}
}
