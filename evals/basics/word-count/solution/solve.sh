cat > top.sh <<'END'
tr -cs 'A-Za-z' '\n' | tr 'A-Z' 'a-z' | grep . | sort | uniq -c | sort -k1,1nr -k2 |
  { read -r count word; echo "$word $count"; }
END
