import { statSync } from 'node:fs';
import type { Command } from '@hawser/sdk';

/**
 * From a container that shares the node's processes, ZFS's commands run in the node's mount namespace. They then match its
 * module and find its key files. Above all, the kernel takes a new pool's host id and cache file from the files of
 * whoever makes it, and with a container's the node would not import that pool after a reboot.
 */
export function inHostNamespace(command: Command): Command {
  inContainer ??= initHasAnotherRoot();
  return inContainer ? ['nsenter', '--target=1', '--mount', '--', ...command] : command;
}

let inContainer: boolean | undefined;

function initHasAnotherRoot(): boolean {
  try {
    const [own, init] = [statSync('/'), statSync('/proc/1/root')];
    return own.dev !== init.dev || own.ino !== init.ino;
  } catch {
    return false; // Whoever may not look at init's root may not enter it either.
  }
}
