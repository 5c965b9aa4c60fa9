//go:build !gc || !amd64 || go1.27

package method

const knownConvention = false
