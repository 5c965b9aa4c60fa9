//go:build gc && amd64 && !go1.27

package method

// knownConvention is true where TestCallPassesEveryShapeOfMessage has been seen to pass with it.
// Everywhere else, new releases of Go included, methods are called by reflection.
const knownConvention = true
