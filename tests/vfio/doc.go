// Package vfio holds tests that run the same code on the mock in package sim
// and on a real kernel in a QEMU guest.
package vfio
