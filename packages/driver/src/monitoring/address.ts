import { InvalidArgument } from '@hawser/sdk';

export function parseAddress(address: string): { host: string | undefined; port: number } {
  const [, ipv6, name, port] = /^(?:\[(.+)\]|([^:]+))?:(\d+)$/.exec(address) ?? [];
  if (Number(port) <= 65535) return { host: ipv6 ?? name, port: Number(port) };
  throw new InvalidArgument(
    `"${address}" is not an address for metrics. Write HOST:PORT, or :PORT for every interface.`,
  );
}
