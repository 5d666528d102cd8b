import { existsSync } from 'node:fs';
import { type Call, type Command, type Executor, messageOf } from '@hawser/sdk';

// Each of these returns `undefined` if the host has what a mounter needs, and otherwise its name, for an error message.

export function missingProgram(program: string): string | undefined {
  const folders = `${process.env.PATH ?? ''}:/usr/sbin:/sbin`.split(':');
  return folders.some((folder) => existsSync(`${folder}/${program}`)) ? undefined : `the program ${program}`;
}

export function missingFuse(): string | undefined {
  return existsSync('/dev/fuse') ? undefined : 'the kernel module fuse (/dev/fuse)';
}

export function missingLoop(): string | undefined {
  return existsSync('/dev/loop-control') ? undefined : 'the kernel module loop (/dev/loop-control)';
}

export async function missingModule(
  executor: Executor,
  module: string,
  load: boolean,
  call: Call,
): Promise<string | undefined> {
  if (existsSync(`/sys/module/${module}`)) return undefined;
  const modprobe: Command = load ? ['modprobe', module] : ['modprobe', '--dry-run', module];
  try {
    await executor.run(modprobe, call);
    return undefined;
  } catch (error) {
    call.signal.throwIfAborted();
    call.log.debug('A kernel module cannot be loaded.', { module, error: messageOf(error) });
    return `the kernel module ${module}`;
  }
}
