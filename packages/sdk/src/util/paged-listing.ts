/** How long after a listing was read its later pages may still come from it. */
const KEEP_MS = 10_000;

/**
 * Serves a listing that is sorted by handle, a page at a time. A storage system lists everything at once, so the listing
 * that began last is kept for the pages that follow. No page is therefore older than its caller's first.
 */
export class PagedListing<T extends { readonly handle: string }> {
  private latest: { readonly query: string; readonly all: Promise<T[] | undefined> } | undefined;

  /** Up to `size` items past the handle `after`, which is empty at first. `query` is whatever else decides what `list` gives. */
  async page(after: string, size: number, list: () => Promise<T[]>, query = ''): Promise<T[]> {
    const kept = after !== '' && this.latest?.query === query ? await this.latest.all : undefined;
    const all = kept ?? (await this.read(list, query));
    const start = all.findIndex(({ handle }) => handle > after);
    return start < 0 ? [] : all.slice(start, start + size);
  }

  private read(list: () => Promise<T[]>, query: string): Promise<T[]> {
    const all = list();
    // One caller's failure is not another's, who lists for itself.
    const latest = (this.latest = { query, all: all.catch(() => undefined) });
    const forget = (): void => {
      if (this.latest === latest) this.latest = undefined;
    };
    void latest.all.then(() => setTimeout(forget, KEEP_MS).unref());
    return all;
  }
}
