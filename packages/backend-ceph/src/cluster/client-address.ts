/** Ceph writes an address in several ways, such as `v1:10.0.0.1:0/123`, and takes it as `10.0.0.1:0/123`. */
export function addressIn(text: string): string | undefined {
  return /(?:\d+(?:\.\d+){3}|\[[\da-f:.]+\]):\d+\/[1-9]\d*/i.exec(text)?.[0];
}
