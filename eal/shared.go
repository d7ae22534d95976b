package eal

// Shared returns the runtime's one value of type T, which starts as zero. A
// driver keeps there what its devices have in common, such as a listening
// socket, in place of a global variable. T should be a type of the driver's
// own, with its own lock.
func Shared[T any](rt *Runtime) *T {
	value, _ := rt.shared.LoadOrStore((*T)(nil), new(T))
	return value.(*T)
}
