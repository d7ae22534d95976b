package virtio

const maxCommandLen = 2048
