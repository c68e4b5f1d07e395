# shellcheck shell=sh disable=SC2154
# Enters a rank's own folder, and defines dispatch_upload, which fills it once. core/uploads.py sets the variables, and
# dispatch_no_upload, which does not return.

dispatch_unpacked=

dispatch_find_obstore() {
  for dispatch_python in python3 python; do
    if "$dispatch_python" -c 'import obstore' >/dev/null 2>&1; then return; fi
  done
  return 1
}

dispatch_upload() {
  [ -z "$dispatch_unpacked" ] || return 0
  command -v tar >/dev/null || dispatch_no_upload "there is no tar on the PATH; add tar and gzip to the image"
  if [ "$dispatch_url" ]; then
    dispatch_archive=$dispatch_work/.dispatch-$dispatch_sha256
    dispatch_late="in spec.setup before a line dispatch_upload"
    dispatch_find_obstore ||
      dispatch_no_upload "a bucket needs a Python with obstore; add it to the image, or install it $dispatch_late"
    dispatch_words=$("$dispatch_python" -c "$dispatch_fetcher" "$dispatch_url" "$dispatch_archive" 2>&1) ||
      dispatch_no_upload "cannot read $dispatch_url; check that it exists, and set the credentials and endpoint in the job's env, or $dispatch_late: $dispatch_words"
  fi
  [ -f "$dispatch_archive" ] ||
    dispatch_no_upload "$dispatch_source is gone, or holds no archive; upload the folder again"
  if command -v sha256sum >/dev/null; then
    case $(sha256sum <"$dispatch_archive") in
      "$dispatch_sha256"*) ;;
      *) dispatch_no_upload "what $dispatch_source holds does not match spec.upload.sha256; upload the folder again" ;;
    esac
  fi
  # -o, since root may lack the right to change a file's owner.
  dispatch_words=$(tar -xzof - -C "$dispatch_work" <"$dispatch_archive" 2>&1) ||
    dispatch_no_upload "tar failed: $(printf %.500s "$dispatch_words")"
  [ -z "$dispatch_url" ] || rm -f "$dispatch_archive"
  dispatch_unpacked=yes
}

{ [ -d "$dispatch_work" ] || (umask 077 && mkdir -p "$dispatch_work"); } && cd "$dispatch_work" ||
  dispatch_no_upload "cannot make the folder $dispatch_work"
