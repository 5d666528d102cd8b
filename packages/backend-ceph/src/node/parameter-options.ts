import { InvalidArgument, type Logger } from '@hawser/sdk';
import { nameOf } from './mount-options.js';

const RECONNECTS = 'it lets a fenced client come back as a new one';
const SHARES = 'each volume needs a client of its own, so that it can be fenced alone';
const OWN = 'Hawser sets it';

/** Options that would defeat a fence or a hold, or carry a key in plain view. */
const REFUSED: readonly (readonly [RegExp, string])[] = [
  [/^recover_session=(?!no$)/, RECONNECTS],
  [/^client_reconnect_stale(=(?!false$)|$)/, RECONNECTS],
  [/^share$/, SHARES],
  [/^exclusive$/, 'it stops snapshots and expansion, and the hold already keeps other writers out'],
  [/^(secret|secretfile|key|keyfile|keyring)(=|$)/, 'keys belong in a Secret'],
  [
    /^(name|id|user|conf|cluster|mon_addr|mon_host|fsid|fs|mds_namespace|client_fs|_pool_ns|admin_socket|rw|device|remount)(=|$)/,
    OWN,
  ],
];

function optionsIn(list: string): string[] {
  return list
    .split(',')
    .map((option) => option.trim())
    .filter(Boolean);
}

function reasonToRefuse(option: string): string | undefined {
  if (!/^[a-z_][\w-]*(=[\w.:|/+-]+)?$/i.test(option)) return 'it is not NAME or NAME=VALUE';
  return REFUSED.find(([pattern]) => pattern.test(option.replaceAll('-', '_')))?.[1];
}

function split(list: string, parameter: string): string[] {
  const options = optionsIn(list);
  for (const option of options) {
    const reason = reasonToRefuse(option);
    if (reason)
      throw new InvalidArgument(
        `The option "${nameOf(option)}" in "${parameter}" is refused, because ${reason}. Remove it.`,
      );
  }
  return options;
}

/** ceph-csi may read the same list of clusters, so an option that Hawser refuses is left out, and stops no mount. */
export function clusterOptions(list: string | undefined, log: Logger): string[] {
  return allowedOptions(list ?? '', 'the list of clusters', log);
}

export function allowedOptions(list: string, where: string, log: Logger): string[] {
  return optionsIn(list).filter((option) => {
    const reason = reasonToRefuse(option);
    if (reason) log.warn(`The option "${nameOf(option)}" in ${where} is left out, because ${reason}.`);
    return reason === undefined;
  });
}

/** Reads `krbd:a,b;nbd:c`. A list with no prefix is the kernel's. */
export function mapOptions(text = ''): { krbd: string[]; nbd: string[] } {
  const options = { krbd: new Array<string>(), nbd: new Array<string>() };
  for (const part of text.split(';')) {
    const [, mounter = 'krbd', list = ''] = /^\s*(?:([\w-]+):)?(.*)$/s.exec(part) ?? [];
    if (mounter !== 'krbd' && mounter !== 'nbd') {
      throw new InvalidArgument(`"${mounter}:" is not a valid prefix in "mapOptions". Write them as "krbd:a,b;nbd:c".`);
    }
    options[mounter].push(...split(list, 'mapOptions'));
  }
  return options;
}

export function kernelMountOptions(text = ''): string[] {
  return split(text, 'kernelMountOptions');
}

export function fuseMountOptions(text = ''): string[] {
  return split(text, 'fuseMountOptions');
}
