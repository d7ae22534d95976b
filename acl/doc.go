// Package acl finds the best of many rules that a packet matches, as an access
// control list or a firewall does.
//
// A Filter matches IPv4 and IPv6 packets by their protocol, addresses and ports.
// A Classifier matches keys that the program makes, by any masks and ranges.
// Both look up bursts without locks or allocation, and their rules can be
// replaced while workers run.
package acl

// How it works: a few decision trees each lead a key, a byte at a time, to a leaf
// of about 15 rules, which are all compared with the key at once. A rule that
// does not care about a node's byte is copied to each child. Where that would
// cost too much memory, the rule moves to the next tree instead.
